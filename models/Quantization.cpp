#include "models/Quantization.h"

#include "kernels/abi/Encoding.h"
#include "models/Config.h"
#include "runtime/base/Json.h"

#include <algorithm>

namespace llmc::models {
namespace {

using Method = Quantization::Method;
constexpr char kKey[] = "quantization_config";

/// Null if `object` has no such key, or is no object.
const Json &member(const Json &object, const char *key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

/// Returns the key's value in lower case, which must be one of `known`. The first is the default.
std::string readChoice(Config &config, std::string_view key,
                       std::initializer_list<std::string_view> known) {
  std::string value = config.optionalText(key).value_or(std::string(*known.begin())), listed;
  for (char &letter : value)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  for (const std::string_view name : known)
    listed += fmt::format("{}{}", listed.empty() ? "" : ", ", name);
  if (std::ranges::count(known, value) == 0)
    config.refuse(key, "llmc reads only " + listed);
  return value;
}

DataType readBits(Config &config, std::string_view key, int64_t fallback) {
  const int64_t bits = config.size(key, fallback, 64);
  if (bits != 4 && bits != 8)
    config.refuse(key, "llmc reads only 4 and 8 bits");
  return bits == 4 ? DataType::I4 : DataType::I8;
}

int64_t readGroup(Config &config, const Json &json, int64_t fallback) {
  constexpr char kGroup[] = "group_size";
  if (member(json, kGroup) == -1)
    return 0;
  const int64_t group = config.isGiven(kGroup) ? config.size(kGroup, 1, kMaxMlpWidth) : fallback;
  if (group % kBlockCodes != 0)
    config.refuse(kGroup,
                  fmt::format("llmc reads only whole rows and multiples of {}", kBlockCodes));
  return group;
}

void readBlock(Config &config, std::string_view key, Packing &packing) {
  const std::vector<int64_t> sizes = config.indices(key, kMaxMlpWidth);
  if (sizes.size() != 2 || sizes[0] * sizes[1] == 0 || sizes[1] % kBlockCodes != 0)
    return config.refuse(key,
                         fmt::format("expected rows, and a multiple of {} columns", kBlockCodes));
  packing.blockRows = sizes[0];
  packing.groupColumns = sizes[1];
}

std::vector<std::string> readTexts(Config &config, std::string_view key) {
  return config.optionalTexts(key).value_or(std::vector<std::string>());
}

/// transformers takes each for a regular expression, though most are plain names.
void readSkipped(Config &config, Quantization &scheme) {
  for (const char *key : {"modules_to_not_convert", "ignored_layers"})
    for (const std::string &name : readTexts(config, key))
      scheme.skipped.push_back(
          name.find_first_of("*+?[(|^$\\") == std::string::npos
              ? name
              : fmt::format(R"({}(?:{})(?:(?<=\.)|(?=\.|$)))", kExpressionPrefix, name));
  if (!config.flag("lm_head", false))
    scheme.skipped.emplace_back("lm_head");
}

void readAwq(Config &config, const Json &json, Quantization &scheme) {
  scheme.method = Method::Awq;
  readChoice(config, config.isGiven("version") ? "version" : "format", {"gemm"});
  if (member(json, "backend") == "llm-awq")
    config.refuse("backend", "llmc reads only AutoAWQ's gemm layout");
  if (config.size("bits", 4, 64) != 4)
    config.refuse("bits", "llmc reads AWQ only in 4 bits");
  scheme.linear = {DataType::I4, /*isSymmetric=*/false, 1, readGroup(config, json, 128)};
  readSkipped(config, scheme);
}

Packing readGptqPacking(Config &config, const Json &json, const Packing &defaults) {
  return {readBits(config, "bits", bitsOf(defaults.element)),
          config.flag("sym", defaults.isSymmetric), 1,
          readGroup(config, json, defaults.groupColumns)};
}

void readGptq(Config &config, const Json &json, Quantization &scheme) {
  const char *formatKey = config.isGiven("checkpoint_format") ? "checkpoint_format" : "format";
  const bool isFirst = readChoice(config, formatKey, {"gptq", "gptq_v2"}) == "gptq";
  scheme.method = isFirst ? Method::Gptq : Method::GptqV2;
  readChoice(config, "pack_dtype", {"int32"});
  for (const char *key : {"is_marlin_format", "adapter", "rotation"})
    if (config.isSet(key))
      config.refuse(key, "llmc reads only plain GPTQ");
  const Packing usual = readGptqPacking(config, json, {.groupColumns = 128});
  readSkipped(config, scheme);

  if (std::optional<Config> dynamic = config.optionalObject("dynamic"))
    for (const auto &[key, settings] : member(json, "dynamic").items()) {
      const bool skips = key.starts_with("-:");
      const std::string pattern =
          std::string(kExpressionPrefix) + key.substr(skips || key.starts_with("+:") ? 2 : 0);
      (skips ? scheme.skipped : scheme.targets).push_back(pattern);
      if (std::optional<Config> own = dynamic->optionalObject(key); !skips)
        scheme.packings.push_back(own ? readGptqPacking(*own, settings, usual) : usual);
    }
  const Json &listed = member(json, "modules_in_block_to_quantize");
  if (listed.empty())
    scheme.linear = usual;
  for (const Json &names : listed)
    for (const Json &name : names) {
      if (!name.is_string())
        return config.refuse("modules_in_block_to_quantize", "expected lists of strings");
      scheme.targets.push_back(name.get<std::string>());
      scheme.packings.push_back(usual);
    }
}

void readFp8(Config &config, const Json &, Quantization &scheme) {
  scheme.method = Method::Fp8;
  readChoice(config, "fmt", {"e4m3"});
  readChoice(config, "expert_dtype", {"fp8"});
  constexpr char kBlock[] = "weight_block_size";
  const int64_t side = config.has(kBlock) ? 0 : 128;
  scheme.linear = {DataType::F8, true, side, side};
  if (config.isGiven(kBlock))
    readBlock(config, kBlock, *scheme.linear);
  readSkipped(config, scheme);
  for (const std::string &name : readTexts(config, "modules_to_convert")) {
    scheme.targets.push_back(name);
    scheme.packings.push_back(*scheme.linear);
  }
}

void readMxfp4(Config &config, const Json &, Quantization &scheme) {
  scheme.method = Method::Mxfp4;
  scheme.scaleType = DataType::BF16;
  scheme.targets = {"experts.gate_up_proj", "experts.down_proj"};
  scheme.packings.assign(2, {DataType::F4, true, 1, kBlockCodes});
  readSkipped(config, scheme);
}

Packing readCompressedWeights(Config &config, const Json &json) {
  Packing packing{readBits(config, "num_bits", 8), config.flag("symmetric", true)};
  if (readChoice(config, "type", {"int", "float"}) == "float") {
    if (packing.element != DataType::I8)
      config.refuse("num_bits",
                    "llmc reads floats only in 8 bits here, so neither NVFP4 nor MXFP4");
    if (!packing.isSymmetric)
      config.refuse("symmetric", "llmc reads only integers with zero points");
    packing.element = DataType::F8;
  }
  const std::string strategy =
      readChoice(config, "strategy", {"tensor", "channel", "group", "block"});
  if (strategy == "block")
    readBlock(config, "block_structure", packing);
  else if (strategy == "group" || (!config.isGiven("strategy") && config.isGiven("group_size")))
    packing.groupColumns = readGroup(config, json, 0);
  else if (strategy == "tensor")
    packing.blockRows = 0;
  return packing;
}

void readCompressedTensors(Config &config, const Json &json, Quantization &scheme) {
  scheme.method = Method::CompressedTensors;
  if (std::optional<Config> sparsity = config.optionalObject("sparsity_config"))
    readChoice(*sparsity, "format", {"dense"});
  if (config.isSet("transform_config"))
    config.refuse("transform_config", "llmc does not apply transforms");
  scheme.skipped = readTexts(config, "ignore");
  std::optional<Config> groups = config.optionalObject("config_groups");
  if (!groups)
    return;
  for (const auto &[name, settings] : member(json, "config_groups").items()) {
    std::optional<Config> group = groups->optionalObject(name);
    std::optional<Config> weights = group ? group->optionalObject("weights") : std::nullopt;
    if (!weights)
      continue;
    readChoice(group->isGiven("format") ? *group : config, "format",
               {"pack-quantized", "int-quantized", "float-quantized", "naive-quantized",
                "mixed-precision"});
    const Packing packing = readCompressedWeights(*weights, member(settings, "weights"));
    for (const std::string &target : readTexts(*group, "targets")) {
      if (target == "Linear") {
        scheme.linear = packing;
        continue;
      }
      scheme.targets.push_back(target == "Embedding" ? "embed_tokens" : target);
      scheme.packings.push_back(packing);
    }
  }
}

constexpr std::pair<std::string_view, void (*)(Config &, const Json &, Quantization &)> kMethods[] =
    {{"awq", readAwq},
     {"gptq", readGptq},
     {"compressed-tensors", readCompressedTensors},
     {"fp8", readFp8},
     {"mxfp4", readMxfp4}};

DataType statedType(const Json &config) {
  const Json &name = member(config, member(config, "dtype").is_null() ? "torch_dtype" : "dtype");
  if (name == "float32")
    return DataType::F32;
  return name == "float16" ? DataType::F16 : DataType::BF16;
}

} // namespace

Result<Quantization> readQuantization(const Json &config) {
  const bool isInner = member(config, kKey).empty() && member(config, "text_config").is_object();
  const Json &holder = isInner ? member(config, "text_config") : config;
  Quantization scheme;
  if (!holder.is_object())
    return scheme;
  Findings findings;
  Config outer(holder, findings, isInner ? "text_config." : "");
  if (!outer.isSet(kKey))
    return scheme;
  if (std::optional<Config> settings = outer.optionalObject(kKey)) {
    const std::optional<std::string> name = settings->optionalText("quant_method");
    const auto *method =
        std::ranges::find_if(kMethods, [&](const auto &each) { return name == each.first; });
    if (method == std::end(kMethods))
      settings->refuse("quant_method", "llmc reads checkpoints that are quantised by awq, gptq, "
                                       "compressed-tensors, fp8 or mxfp4");
    else
      method->second(*settings, member(holder, kKey), scheme);
  }
  const auto isExpression = [](const std::string &text) {
    return text.starts_with(kExpressionPrefix);
  };
  if (std::ranges::count_if(scheme.skipped, isExpression) +
          std::ranges::count_if(scheme.targets, isExpression) >
      kMaxModuleExpressions)
    outer.refuse(kKey, fmt::format("the limit is {} regular expressions", kMaxModuleExpressions));
  LLMC_TRY(findings.status);
  if (scheme.method == Method::CompressedTensors)
    scheme.scaleType = statedType(config);
  scheme.hasInputMajorLayers = member(config, "model_type") == "gpt2";
  return scheme;
}

} // namespace llmc::models
