#include "runtime/checkpoint/gguf/GgufModel.h"

#include "models/gguf/GgufConfig.h"
#include "runtime/base/CacheFolder.h"
#include "runtime/base/Files.h"
#include "runtime/base/FormatJson.h"
#include "runtime/checkpoint/CompanionFiles.h"
#include "runtime/checkpoint/gguf/GgufFile.h"
#include "runtime/checkpoint/gguf/GgufNames.h"
#include "runtime/checkpoint/gguf/GgufText.h"
#include "runtime/checkpoint/gguf/Restore.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <fstream>
#include <unistd.h>

namespace llmc {
namespace fs = std::filesystem;
namespace {

using Tensors = std::map<std::string, const StoredTensor *>;

/// Stands in for a cache that is missing or cannot be written.
class TemporaryFolder {
public:
  TemporaryFolder() {
    std::error_code error;
    std::string pattern = fs::temp_directory_path(error) / "llmc-XXXXXX";
    if (!error && mkdtemp(pattern.data()))
      path_ = pattern;
  }
  TemporaryFolder(const TemporaryFolder &) = delete;
  TemporaryFolder &operator=(const TemporaryFolder &) = delete;
  ~TemporaryFolder() {
    if (std::error_code ignored; !path_.empty() && getpid() == owner_)
      fs::remove_all(path_, ignored);
  }

  const fs::path &path() const { return path_; }

private:
  fs::path path_;
  pid_t owner_ = getpid(); ///< A forked child leaves the folder to its parent.
};

/// The config comes last, so a folder that has it is whole.
Status writeFolder(const fs::path &folder, const GgufHeader &header, const std::string &config) {
  std::error_code error;
  if (fs::exists(folder / kConfigFile, error))
    return {};
  fs::create_directories(folder, error);
  if (error)
    return fail("cannot write {}: {}", folder.string(), error.message());
  LLMC_ASSIGN(const auto files, textFilesOfGguf(header.wholeMetadata()));
  for (const auto &[name, contents] : files)
    LLMC_TRY(writeFileAtomically(folder / name, contents.dump()));
  return writeFileAtomically(folder / kConfigFile, config);
}

Result<fs::path> folderFor(const fs::path &path, const GgufHeader &header, const Json &config) {
  // Another release may read the same metadata otherwise.
  const std::string text = formatJson(config, 2) + "\n", salt = LLMC_VERSION + text;
  const XXH128_hash_t hash = XXH3_128bits_withSeed(header.bytes.data(), header.bytes.size(),
                                                   XXH3_64bits(salt.data(), salt.size()));
  // Messages name the folder, so it is called after the file.
  const fs::path name = fs::path(fmt::format("gguf/{:016x}{:016x}", hash.high64, hash.low64)) /
                        path.stem().filename().concat(".files");
  if (const fs::path cache = cacheFolder();
      !cache.empty() && writeFolder(cache / name, header, text).ok())
    return cache / name;
  static const TemporaryFolder temporary;
  if (temporary.path().empty())
    return fail("there is no folder to unpack its tokenizer into; set LLMC_CACHE or TMPDIR");
  LLMC_TRY(writeFolder(temporary.path() / name, header, text));
  return temporary.path() / name;
}

/// Returns the header of the first part, which has the model's metadata.
Result<GgufHeader> openParts(const fs::path &path, GgufModel &model, Tensors &tensors) {
  const std::vector<std::string> parts = ggufPartsOf(path);
  GgufHeader first;
  for (size_t index = 0; index < parts.size(); ++index) {
    GgufHeader header;
    LLMC_ASSIGN(std::unique_ptr<GgufFile> file, GgufFile::open(parts[index], &header));
    const Json number = header.metadata.value("split.no", Json(0));
    const Json count = header.metadata.value("split.count", Json(0));
    if (number != index || (count != parts.size() && (count != 0 || parts.size() > 1)))
      return fail("{} has split.no {} and split.count {}; a split model needs all its files, "
                  "under names such as NAME-00001-of-00003.gguf",
                  parts[index], jsonExcerpt(number), jsonExcerpt(count));
    for (const StoredTensor &tensor : file->tensors())
      if (!tensors.emplace(tensor.name, &tensor).second)
        return fail("{} has {}, which an earlier file has too", parts[index], tensor.name);
    if (tensors.size() > kMaxGgufTensors)
      return fail("{} has more tensors than the limit of {}", path.string(), kMaxGgufTensors);
    model.files.push_back(std::move(file));
    if (index == 0)
      first = std::move(header);
  }
  return first;
}

/// That of most of its values. Codes are widened to bf16, whose range no model overflows.
const char *typeOf(const Tensors &tensors) {
  std::map<std::string, int64_t> values;
  for (const auto &[name, tensor] : tensors)
    values[tensor->typeName] += tensor->bytes / byteSize(*tensor->type);
  const std::string most =
      std::ranges::max_element(values, {}, [](const auto &entry) { return entry.second; })->first;
  if (most == "F32")
    return "float32";
  return most == "F16" ? "float16" : "bfloat16";
}

Status restore(const fs::path &path, const GgufHeader &header, const Tensors &tensors,
               GgufModel &model) {
  models::GgufContents contents{header.metadata};
  for (const auto &[name, tensor] : tensors) {
    contents.shapes[name] = tensor->shape;
    if (models::holdsRopeFactors(name, tensor->shape)) {
      LLMC_ASSIGN(contents.ropeFactors[name], tensor->readFloats());
    }
  }
  LLMC_ASSIGN(Json config, models::configOfGguf(contents));
  config["dtype"] = typeOf(tensors);
  LLMC_ASSIGN(const auto recipes, models::recipesOfGguf(contents, config));
  for (const models::GgufRecipe &recipe : recipes) {
    std::vector<StoredTensor> sources;
    sources.reserve(recipe.sources.size());
    for (const std::string &name : recipe.sources)
      sources.push_back(*tensors.at(name));
    LLMC_ASSIGN(StoredTensor tensor,
                restoreTensor(recipe, std::move(sources)).within("tensor " + recipe.sources[0]));
    model.tensors.push_back(std::move(tensor));
  }
  std::ranges::sort(model.tensors, {}, &StoredTensor::name);
  if (const auto twin = std::ranges::adjacent_find(model.tensors, {}, &StoredTensor::name);
      twin != model.tensors.end())
    return fail("two of its tensors stand for {}", twin->name);
  LLMC_ASSIGN(model.folder, folderFor(path, header, config));
  return {};
}

/// By its ending or by its first bytes, as a blob of a cache has no ending.
bool isGgufFile(const fs::path &path) {
  std::error_code ignored;
  if (path.extension() == ".gguf")
    return true;
  std::string start(4, '\0');
  return path.extension() != ".safetensors" && fs::is_regular_file(path, ignored) &&
         std::ifstream(path, std::ios::binary).read(start.data(), 4) && start == "GGUF";
}

} // namespace

Result<fs::path> findGguf(const fs::path &path) {
  std::error_code error;
  if (!fs::is_directory(path, error))
    return isGgufFile(path) ? path : fs::path();
  std::vector<std::string> names;
  for (fs::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.ends_with(".safetensors") || name.ends_with(".safetensors.index.json"))
      return fs::path();
    if (!name.starts_with('.'))
      names.push_back(name);
  }
  const std::vector<std::string> models = ggufModelsAmong(names);
  if (models.empty())
    return fs::path();
  LLMC_ASSIGN(const std::string name, chooseGguf(models, "").within(path.string()));
  return path / name;
}

fs::path companionFolderOf(const fs::path &weights) {
  if (const Result<fs::path> gguf = findGguf(weights); gguf.ok() && !gguf->empty())
    if (const Result<GgufModel> model = openGgufModel(*gguf); model.ok())
      return model->folder;
  std::error_code ignored;
  return fs::is_regular_file(weights, ignored) ? fs::absolute(weights, ignored).parent_path()
                                               : weights;
}

Result<GgufModel> openGgufModel(const fs::path &path) {
  GgufModel model;
  Tensors tensors;
  LLMC_ASSIGN(const GgufHeader header, openParts(path, model, tensors));
  const fs::path first = model.files.front()->path();
  LLMC_TRY(restore(first, header, tensors, model).within(first.string()));
  return model;
}

} // namespace llmc
