#include "runtime/checkpoint/Adapter.h"

#include "models/TensorNames.h"
#include "runtime/checkpoint/TensorMatch.h"

namespace llmc {
namespace fs = std::filesystem;
namespace {

struct ModulePart {
  std::string_view ending;
  const StoredTensor *LoraModule::*member;
  bool ofEmbedding = false;
};

constexpr ModulePart kModuleParts[] = {
    {kLoraA, &LoraModule::a},
    {kLoraB, &LoraModule::b},
    {".lora_B.bias", &LoraModule::bias},
    {".lora_magnitude_vector", &LoraModule::magnitude},
    {".lora_magnitude_vector.weight", &LoraModule::magnitude},
    {".lora_embedding_A", &LoraModule::a, true},
    {".lora_embedding_B", &LoraModule::b, true},
};

Status checkFolder(const fs::path &folder) {
  std::error_code ignored;
  if (!fs::is_directory(folder, ignored))
    return fail("{} is no folder; an adapter is a folder with {} and {}", folder.string(),
                kAdapterConfigFile, kAdapterWeightsFile);
  if (!fs::exists(fs::symlink_status(folder / kAdapterConfigFile, ignored)))
    return fail("{} has no {}{}", folder.string(), kAdapterConfigFile,
                Checkpoint::isIn(folder) && fs::exists(folder / "config.json", ignored)
                    ? "; it holds a whole model, which --weights takes"
                    : "");
  if (!fs::exists(folder / kAdapterWeightsFile, ignored) &&
      fs::exists(folder / "adapter_model.bin", ignored))
    return fail("{} has no {}, only the PyTorch pickle adapter_model.bin; load the adapter with "
                "PEFT and write it out with save_pretrained",
                folder.string(), kAdapterWeightsFile);
  return {};
}

/// With its embeddings, PEFT saves both sides of a wrapper from modules_to_save. It then loads the
/// module from the tensor of the plain name.
bool isInsideWrapper(const StoredTensor &tensor, const std::vector<StoredTensor> &all) {
  for (const std::string_view side : {".modules_to_save.", ".original_module."})
    if (const size_t at = tensor.name.rfind(side); at != std::string::npos)
      return std::ranges::count(all, std::string(tensor.name).replace(at, side.size(), "."),
                                &StoredTensor::name) > 0;
  return false;
}

template <typename Map>
auto findSpelled(const Map &entries, const std::string &name, std::string_view optionalPrefix) {
  const auto exact = entries.find(name);
  return exact != entries.end() ? exact : entries.find(otherSpelling(name, optionalPrefix));
}

} // namespace

Result<Adapter> Adapter::open(const fs::path &folder) {
  LLMC_TRY(checkFolder(folder));
  Adapter adapter;
  adapter.folder_ = folder;
  LLMC_ASSIGN(adapter.config_, readAdapterConfig(folder / kAdapterConfigFile));
  LLMC_ASSIGN(adapter.file_, SafetensorsFile::open(folder / kAdapterWeightsFile));
  const std::string file = adapter.file_->path();
  for (const StoredTensor &tensor : adapter.file_->tensors())
    if (!isInsideWrapper(tensor, adapter.file_->tensors()))
      LLMC_TRY(adapter.addTensor(tensor).within(file));
  if (adapter.modules_.empty())
    return fail("{} has no LoRA tensors", file);
  LLMC_TRY(adapter.nameExpertTensors().within(file));
  for (auto &[path, module] : adapter.modules_) {
    LLMC_TRY(adapter.checkModule(path, module).within(file));
    adapter.byUnifiedName_[models::unifiedName(path)] = &module;
  }
  return adapter;
}

Result<Adapter> Adapter::openForText(const fs::path &folder) {
  LLMC_ASSIGN(Adapter adapter, open(folder));
  const auto isOther = [](const auto &entry) { return models::isBesideTextModel(entry.first); };
  std::erase_if(adapter.byUnifiedName_, isOther);
  std::erase_if(adapter.modules_, isOther);
  std::erase_if(adapter.replacements_, isOther);
  if (adapter.modules_.empty())
    return fail("{} adapts no part of the text model", folder.string());
  return adapter;
}

const LoraModule *Adapter::findModule(const std::string &path,
                                      std::string_view optionalPrefix) const {
  for (const std::string &spelling : {path, otherSpelling(path, optionalPrefix)})
    if (const auto found = byUnifiedName_.find(models::unifiedName(spelling));
        found != byUnifiedName_.end())
      return found->second;
  return nullptr;
}

LoraFactor Adapter::findFactor(const std::string &path, bool isA,
                               std::string_view optionalPrefix) const {
  const auto matrix = models::ExpertMatrix::parse(path);
  const LoraModule *module = findModule(matrix ? matrix->fusedName() : path, optionalPrefix);
  if (!module || !module->stack != !matrix)
    return {};
  if (!matrix)
    return {module, isA ? *module->a : *module->b};
  if (matrix->number() >= module->stack->experts())
    return {};
  return {module, isA ? module->stack->a(matrix->number())
                      : module->stack->b(matrix->number(), matrix->part(), matrix->parts())};
}

std::set<std::string> Adapter::targets() const {
  std::set<std::string> names;
  for (const auto &[path, module] : modules_) {
    const size_t dot = path.rfind('.');
    const std::string last = path.substr(dot + 1);
    if (module.stack && last == "gate_up_proj" && module.rank == 2 * settings().rank)
      names.insert({"experts.gate_proj", "experts.up_proj"});
    else if (models::ExpertMatrix::parse("any.experts.0." + last) && dot != std::string::npos)
      names.insert(path.substr(path.rfind('.', dot - 1) + 1));
    else
      names.insert(last);
  }
  // A layer's number is no part of a target.
  for (const std::string &name : std::set(names))
    if (!name.empty() && std::isdigit(static_cast<unsigned char>(name[0])) && names.erase(name))
      names.insert(name.substr(name.find('.') + 1));
  return names;
}

/// PEFT loads a tensor into the matrix that both names share, unless its module is a copy.
void Adapter::addTiedReplacements(const CheckpointReference &naming) {
  const auto spread = [&](const std::string &from, const std::string &to) {
    const auto given = findSpelled(replacements_, from, naming.optionalPrefix);
    if (given == replacements_.end() ||
        findSpelled(replacements_, to, naming.optionalPrefix) != replacements_.end())
      return;
    const std::string module = given->first.substr(0, given->first.rfind('.'));
    if (std::ranges::none_of(config_.copied.endings,
                             [&](const std::string &ending) { return module.ends_with(ending); }))
      replacements_[to] = given->second;
  };
  for (const auto &[name, alias] : naming.ties) {
    spread(name, alias);
    spread(alias, name);
  }
}

Status Adapter::settleReplacements(const Checkpoint &base, const CheckpointReference &naming) {
  addTiedReplacements(naming);
  for (auto entry = replacements_.begin(); entry != replacements_.end();) {
    bool unchanged = false;
    if (const StoredTensor *original = findUnderAnyName(base, naming, entry->first)) {
      LLMC_ASSIGN(unchanged, holdEqualValues(*original, *entry->second, DataType::F32));
    }
    entry = unchanged ? replacements_.erase(entry) : std::next(entry);
  }
  return {};
}

Result<bool> Adapter::keepTied(const std::string &name, const std::string &alias,
                               std::string_view optionalPrefix) {
  for (const std::string &tensor : {name, alias})
    if (tensor.ends_with(".weight") && findSpelled(modules_, tensor.substr(0, tensor.rfind('.')),
                                                   optionalPrefix) != modules_.end())
      return false;
  const auto first = findSpelled(replacements_, name, optionalPrefix),
             second = findSpelled(replacements_, alias, optionalPrefix);
  if (first == replacements_.end() || second == replacements_.end())
    return first == second;
  LLMC_ASSIGN(const bool equal, holdEqualValues(*first->second, *second->second, DataType::F32));
  if (equal)
    replacements_.erase(second);
  return equal;
}

Status Adapter::addTensor(const StoredTensor &tensor) {
  if (!tensor.type)
    return fail("{} is stored as {}; llmc reads F32, F16 and BF16", tensor.name, tensor.typeName);
  std::string name = tensor.name;
  if (name.starts_with(kAdapterPrefix))
    name.erase(0, kAdapterPrefix.size());
  const auto claim = [&](const StoredTensor *&place) {
    const StoredTensor *earlier = std::exchange(place, &tensor);
    return earlier ? fail("{} and {} are the same tensor", earlier->name, tensor.name) : Status();
  };

  for (const ModulePart &part : kModuleParts)
    if (name.ends_with(part.ending)) {
      LoraModule &module = modules_[name.substr(0, name.size() - part.ending.size())];
      module.isEmbedding |= part.ofEmbedding;
      return claim(module.*part.member);
    }
  if (name.find(".lora_") != std::string::npos)
    return fail("{} is no tensor of a LoRA variant that llmc implements", tensor.name);
  if (const size_t at = name.rfind(kWrapped); at != std::string::npos)
    name.erase(at, kWrapped.size());
  return claim(replacements_[name]);
}

/// PEFT wraps a list of experts once for each targeted tensor, in their order, and names the
/// factors by the depth of their wrapper alone.
Status Adapter::nameExpertTensors() {
  std::vector<std::string> lists;
  for (const auto &entry : modules_)
    if (entry.first.ends_with(".experts"))
      lists.push_back(entry.first);
  for (const std::string &list : lists) {
    std::string wrapper = list;
    for (const char *tensor : {".down_proj", ".gate_up_proj"}) {
      LLMC_ASSIGN(const bool isTarget, config_.parameters.matches(list + tensor));
      if (!isTarget)
        continue;
      auto module = modules_.extract(wrapper);
      if (module.empty())
        return fail("\"target_parameters\" names {}{}, which has no factors", list, tensor);
      module.key() = list + tensor;
      modules_.insert(std::move(module));
      wrapper += kWrapped;
    }
    if (modules_.contains(wrapper))
      return fail("{} has factors for more than the gate_up_proj and down_proj that "
                  "\"target_parameters\" names",
                  list);
  }
  return {};
}

Status Adapter::checkModule(const std::string &path, LoraModule &module) const {
  if (!module.a || !module.b)
    return fail("{} lacks its lora_{} tensor", path, module.a ? 'B' : 'A');
  const bool isStack = !models::fusedProjections(path).empty();
  if (!isStack)
    LLMC_TRY(config_.checkTargeted(path).within(kAdapterConfigFile));
  LLMC_ASSIGN(const bool isParameter, config_.parameters.matches(path + ".weight"));
  LLMC_ASSIGN(const LoraSettings own,
              config_.settingsOf(isParameter ? path + ".weight" : path).within(kAdapterConfigFile));
  module.scale = own.scale();
  module.rank = own.rank;
  const std::vector<int64_t> &a = module.a->shape, &b = module.b->shape;
  if (a.size() != 2 || b.size() != 2 || a[0] != b[1] ||
      (isStack ? a[0] == 0 || a[0] % own.rank != 0 : a[0] != own.rank))
    return fail("the factors of {} are {} and {}, but {} gives it the rank {}", path,
                describeShape(a), describeShape(b), kAdapterConfigFile, own.rank);
  if (isStack && (module.magnitude || module.bias || module.isEmbedding))
    return fail("{} has more than two factors, which is all that PEFT gives experts", path);
  if (isStack)
    module.stack = std::make_unique<ExpertFactors>(*module.a, *module.b, own.rank);
  if (config_.useDora != (module.magnitude != nullptr))
    return fail("{} has {} lora_magnitude_vector, but \"use_dora\" is {}", path,
                module.magnitude ? "a" : "no", config_.useDora);
  if (config_.useDora && module.isEmbedding)
    return fail("llmc does not implement \"use_dora\" for the embedding {}", path);
  for (const StoredTensor *vector : {module.bias, module.magnitude})
    if (vector && vector->shape != std::vector{b[0]})
      return fail("{} is {}, but its module has {} outputs", vector->name,
                  describeShape(vector->shape), b[0]);
  return {};
}

} // namespace llmc
