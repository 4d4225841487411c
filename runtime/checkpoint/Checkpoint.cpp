#include "runtime/checkpoint/Checkpoint.h"

#include "models/TensorNames.h"
#include "runtime/base/Json.h"
#include "runtime/checkpoint/codes/CodedMatrix.h"
#include "runtime/checkpoint/gguf/GgufModel.h"
#include "runtime/checkpoint/schemes/PackedModules.h"

#include <algorithm>

namespace llmc {
namespace fs = std::filesystem;
namespace {

constexpr char kSingleFile[] = "model.safetensors";
constexpr char kIndexFile[] = "model.safetensors.index.json";
constexpr int64_t kMaxFusedExperts = 4096;

/// True for a link to a missing file too, so that opening it can say what is wrong.
bool isListed(const fs::path &path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

/// The sorted names in `folder` that have one of these endings.
std::vector<std::string> namesEnding(const fs::path &folder,
                                     std::initializer_list<std::string_view> endings) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    // macOS leaves "._" twins beside copied files, and transformers' Trainer leaves its arguments.
    if (name.starts_with('.') || name == "training_args.bin")
      continue;
    if (std::ranges::any_of(endings, [&](std::string_view end) { return name.ends_with(end); }))
      names.push_back(name);
  }
  std::ranges::sort(names);
  return names;
}

Status explainOtherFormats(const fs::path &folder) {
  if (const auto names = namesEnding(folder, {".bin", ".pt", ".pth"}); !names.empty())
    return fail("{} has no safetensors weights, only the PyTorch pickle {}; load the model with "
                "transformers and write it out with save_pretrained",
                folder.string(), names.front());
  if (const auto names = namesEnding(folder, {".gguf"}); !names.empty())
    return fail("{} has no language model, only the GGUF file {}", folder.string(), names.front());
  if (const auto names = namesEnding(folder, {".incomplete", ".partial", ".part"}); !names.empty())
    return fail("{} has no weights, only the unfinished download {}; download the model again",
                folder.string(), names.front());
  return fail("{} has no {} or {}", folder.string(), kSingleFile, kIndexFile);
}

/// The index or the one file from which to read a folder's weights.
Result<fs::path> entryPointOf(const fs::path &folder) {
  // This is transformers' order. Saving one file over shards may leave them, or their index.
  for (const char *name : {kSingleFile, kIndexFile})
    if (isListed(folder / name))
      return folder / name;
  const std::vector<std::string> files = namesEnding(folder, {".safetensors"});
  if (files.empty())
    return explainOtherFormats(folder);
  if (files.size() > 1 || files.front().find("-of-") != std::string::npos)
    return fail("{} has {} but no {} to say which file holds each tensor", folder.string(),
                files.front(), kIndexFile);
  if (files.front() == "adapter_model.safetensors")
    return fail("{} holds a PEFT adapter, not a whole model; name the base model's folder",
                folder.string());
  return folder / files.front();
}

/// For each shard, the tensors that it supplies.
using ShardContents = std::map<std::string, std::vector<std::string>>;

Result<ShardContents> readIndex(const fs::path &path) {
  LLMC_ASSIGN(const Json index, readJsonFile(path));
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object())
    return fail("{} has no \"weight_map\"", path.string());
  ShardContents shards;
  for (const auto &[name, entry] : map->items()) {
    const fs::path shard = entry.is_string() ? entry.get<std::string>() : "";
    if (shard.empty() || shard.is_absolute() || std::ranges::count(shard, "..") > 0)
      return fail("{} puts {} in {}, which is no file of its folder", path.string(), name,
                  entry.dump());
    shards[shard].push_back(name);
  }
  return shards;
}

const StoredTensor *findSorted(const std::vector<StoredTensor> &tensors, std::string_view name) {
  const auto found = std::ranges::lower_bound(tensors, name, {}, &StoredTensor::name);
  return found != tensors.end() && found->name == name ? &*found : nullptr;
}

/// GPTQ, AWQ and compressed-tensors rename packed matrices; bitsandbytes, MLX and FP8 retype them.
bool isQuantised(const StoredTensor &tensor) {
  if (tensor.name.ends_with(".qweight") || tensor.name.ends_with(".weight_packed") ||
      tensor.name.ends_with("_proj_blocks"))
    return true;
  const bool isWeight =
      tensor.name.ends_with(".weight") || !models::fusedProjections(tensor.name).empty();
  return isWeight && !tensor.type && tensor.typeName != "F64";
}

} // namespace

std::string otherSpelling(std::string_view name, std::string_view optionalPrefix) {
  return name.starts_with(optionalPrefix) ? std::string(name.substr(optionalPrefix.size()))
                                          : std::string(optionalPrefix).append(name);
}

std::vector<TensorPart> partsOf(const StoredTensor &tensor) {
  const std::vector<std::string_view> projections = models::fusedProjections(tensor.name);
  const int64_t count = std::ssize(projections);
  if (count == 0 || !tensor.type || tensor.bytes == 0 || tensor.shape.size() != 3 ||
      tensor.shape[0] > kMaxFusedExperts || tensor.shape[1] % count != 0)
    return {{tensor.name, tensor}};

  std::vector<TensorPart> parts;
  StoredTensor matrix = tensor;
  matrix.shape = {tensor.shape[1] / count, tensor.shape[2]};
  matrix.bytes = tensor.bytes / tensor.shape[0] / count;
  for (int64_t expert = 0; expert < tensor.shape[0]; ++expert)
    for (const std::string_view projection : projections) {
      matrix.name = fmt::format("expert {}'s {} in {}", expert, projection, tensor.name);
      if (tensor.codes)
        matrix.codes = sliceOf(tensor, std::ssize(parts) * matrix.shape[0], matrix.shape[0]);
      parts.push_back({models::expertMatrixName(tensor.name, expert, projection), matrix});
      matrix.offset += matrix.bytes;
    }
  return parts;
}

Result<Checkpoint> Checkpoint::open(const fs::path &path) {
  Checkpoint checkpoint;
  LLMC_ASSIGN(const fs::path gguf, findGguf(path));
  if (!gguf.empty()) {
    LLMC_ASSIGN(GgufModel model, openGgufModel(gguf));
    checkpoint.folder_ = std::move(model.folder);
    checkpoint.files_ = std::move(model.files);
    checkpoint.tensors_ = std::move(model.tensors);
    LLMC_TRY(checkpoint.addOtherSpellings());
    return checkpoint;
  }

  fs::path entryPoint = path;
  if (std::error_code ignored; fs::is_directory(path, ignored)) {
    LLMC_ASSIGN(entryPoint, entryPointOf(path));
  }
  // Links are not resolved: in a hub cache they lead away from the config and tokenizer.
  checkpoint.folder_ = entryPoint.has_parent_path() ? entryPoint.parent_path() : ".";
  LLMC_TRY(entryPoint.extension() == ".json" ? checkpoint.addShards(entryPoint)
                                             : checkpoint.addFile(entryPoint));
  LLMC_TRY(joinPackedModules(checkpoint.folder_, checkpoint.tensors_));
  for (const StoredTensor &tensor : checkpoint.tensors_)
    if (isQuantised(tensor))
      return fail("{} is quantised ({} is {}), but its scales are missing, or no config.json "
                  "beside it names their scheme",
                  tensor.file->path().string(), tensor.name, tensor.typeName);
  LLMC_TRY(checkpoint.addOtherSpellings());
  return checkpoint;
}

bool Checkpoint::isIn(const fs::path &folder) {
  return !namesEnding(folder, {".safetensors", kIndexFile, ".bin", ".pt", ".pth", ".gguf"}).empty();
}

const StoredTensor *Checkpoint::find(std::string_view name) const {
  return findSorted(tensors_, name);
}

const StoredTensor *Checkpoint::find(std::string_view name, std::string_view optionalPrefix) const {
  for (const std::string &spelling : {std::string(name), otherSpelling(name, optionalPrefix)}) {
    const std::string unified = models::unifiedName(spelling);
    for (const StoredTensor *stored : {find(spelling), find(unified)})
      if (stored)
        return stored;
    if (const auto part = respelled_.find(unified); part != respelled_.end())
      return &part->second;
  }
  return nullptr;
}

Status Checkpoint::addOtherSpellings() {
  for (const StoredTensor &tensor : tensors_)
    for (const TensorPart &part : partsOf(tensor)) {
      const std::string unified = models::unifiedName(part.name);
      if (unified == tensor.name)
        continue;
      const auto [entry, isNew] = respelled_.try_emplace(unified, part.tensor);
      if (const StoredTensor *twin = isNew ? find(unified) : &entry->second)
        return fail("{} has one weight twice, as {} and as {}", folder_.string(), twin->name,
                    part.tensor.name);
    }
  return {};
}

Status Checkpoint::addFile(const fs::path &path) {
  LLMC_ASSIGN(std::unique_ptr<SafetensorsFile> file, SafetensorsFile::open(path));
  tensors_ = file->tensors();
  files_.push_back(std::move(file));
  return {};
}

Status Checkpoint::addShards(const fs::path &indexPath) {
  LLMC_ASSIGN(const ShardContents shards, readIndex(indexPath));
  for (const auto &[shard, names] : shards) {
    const fs::path path = folder_ / shard;
    // The hub's client leaves such a shard out.
    if (!isListed(path) && std::ranges::all_of(names, models::isBesideTextModel))
      continue;
    if (!isListed(path))
      return fail("{} is missing, though {} lists it; download the model again", path.string(),
                  indexPath.filename().string());
    LLMC_ASSIGN(std::unique_ptr<SafetensorsFile> file, SafetensorsFile::open(path));
    for (const std::string &name : names) {
      const StoredTensor *tensor = findSorted(file->tensors(), name);
      if (!tensor)
        return fail("{} has no tensor {}, though {} says so", path.string(), name,
                    indexPath.filename().string());
      tensors_.push_back(*tensor);
    }
    files_.push_back(std::move(file));
  }
  std::ranges::sort(tensors_, {}, &StoredTensor::name);
  return {};
}

} // namespace llmc
