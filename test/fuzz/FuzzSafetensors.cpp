#include "runtime/checkpoint/Safetensors.h"
#include "test/fuzz/Fuzz.h"

#include <sys/mman.h>
#include <unistd.h>

namespace llmc::test {
namespace {

void openAndRead(std::string_view contents) {
  static const int descriptor = memfd_create("safetensors", 0);
  require(ftruncate(descriptor, 0) == 0 &&
              pwrite(descriptor, contents.data(), contents.size(), 0) == std::ssize(contents),
          "the input can be written to a file");
  const auto file = SafetensorsFile::open(fmt::format("/proc/self/fd/{}", descriptor));
  if (!accepted(file.status()))
    return;
  std::string bytes(contents.size(), '\0');
  for (const StoredTensor &tensor : (*file)->tensors())
    require(tensor.bytes <= std::ssize(bytes) && tensor.read(0, tensor.bytes, bytes.data()).ok(),
            "every tensor lies inside the file");
}

} // namespace

void fuzz(std::string_view input) {
  openAndRead(input);

  // As a header with its true length, the input may grow and shrink and still be parsed.
  const uint64_t length = input.size();
  std::string file(reinterpret_cast<const char *>(&length), sizeof length);
  openAndRead(file.append(input).append(256, '\1'));
}

} // namespace llmc::test
