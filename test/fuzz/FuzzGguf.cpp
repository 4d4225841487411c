#include "models/gguf/GgufTensors.h"
#include "runtime/checkpoint/gguf/GgufFile.h"
#include "runtime/checkpoint/gguf/GgufText.h"
#include "runtime/checkpoint/gguf/Restore.h"
#include "test/fuzz/Fuzz.h"

#include <algorithm>
#include <sys/mman.h>
#include <unistd.h>

namespace llmc::test {
namespace {

/// Most inputs go on with zeros, so that a tensor can grow or move and still be read.
constexpr int64_t kFileBytes = 4 << 20;

void readEnds(const StoredTensor &tensor) {
  char bytes[256];
  const int64_t count = std::min(tensor.bytes, std::ssize(bytes));
  require(tensor.read(0, count, bytes).ok() && tensor.read(tensor.bytes - count, count, bytes).ok(),
          "every tensor lies inside the file");
}

void restore(const GgufFile &file, const GgufHeader &header) {
  models::GgufContents contents{header.metadata};
  for (const StoredTensor &tensor : file.tensors()) {
    contents.shapes[tensor.name] = tensor.shape;
    if (models::holdsRopeFactors(tensor.name, tensor.shape))
      contents.ropeFactors[tensor.name].assign(tensor.shape[0], 1);
  }
  const Result<Json> config = models::configOfGguf(contents);
  if (!accepted(config.status()))
    return;
  const auto recipes = models::recipesOfGguf(contents, *config);
  if (!accepted(recipes.status()))
    return;
  for (const models::GgufRecipe &recipe : *recipes) {
    std::vector<StoredTensor> sources;
    sources.reserve(recipe.sources.size());
    for (const std::string &name : recipe.sources)
      sources.push_back(*std::ranges::find(file.tensors(), name, &StoredTensor::name));
    if (const auto tensor = restoreTensor(recipe, std::move(sources)); accepted(tensor.status()))
      readEnds(*tensor);
  }
}

} // namespace

void fuzz(std::string_view input) {
  static const int descriptor = memfd_create("gguf", 0);
  require(ftruncate(descriptor, 0) == 0 &&
              pwrite(descriptor, input.data(), input.size(), 0) == std::ssize(input) &&
              ftruncate(descriptor, input.size() % 8 == 1 ? std::ssize(input) : kFileBytes) == 0,
          "the input can be written to a file");
  GgufHeader header;
  const auto file = GgufFile::open(fmt::format("/proc/self/fd/{}", descriptor), &header);
  if (!accepted(file.status()))
    return;
  restore(**file, header);
  if (const auto files = textFilesOfGguf(header.wholeMetadata()); accepted(files.status()))
    for (const auto &[name, contents] : *files)
      require(!contents.dump().empty(), "the tokenizer's files can be written");
}

} // namespace llmc::test
