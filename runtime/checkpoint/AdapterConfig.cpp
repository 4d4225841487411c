#include "runtime/checkpoint/AdapterConfig.h"

#include "runtime/base/Files.h"
#include "runtime/base/Json.h"
#include "runtime/text/tokenizer/Pattern.h"

#include <cmath>

namespace llmc {
namespace {

constexpr int64_t kMaxRank = 1 << 16;

/// These describe the adapter, say how it was initialised, or choose the tensors that it holds.
constexpr std::string_view kOptionsWithoutEffect[] = {
    "auto_mapping",      "base_model_name_or_path",
    "corda_config",      "eva_config",
    "inference_mode",    "layers_pattern",
    "loftq_config",      "lora_bias",
    "megatron_core",     "peft_version",
    "qalora_group_size", "revision",
    "runtime_config"};

bool isUnused(const OrderedJson &value) { return value.empty() || value == false; }

Result<double> readNumber(const OrderedJson &value) {
  constexpr double kLargest = 1e9;
  const bool inRange = value.is_number() && std::abs(value.get<double>()) <= kLargest;
  if (!inRange)
    return fail("expected a number up to {}", kLargest);
  return value.get<double>();
}

Result<double> readRank(const OrderedJson &value) {
  if (!value.is_number_integer() || value < 1 || value > kMaxRank)
    return fail("expected a rank from 1 to {}", kMaxRank);
  return value.get<double>();
}

Result<bool> readFlag(const OrderedJson &value) {
  if (!value.is_boolean() && !value.is_null())
    return fail("expected true or false");
  return value == true;
}

Status readPatterns(const OrderedJson &value, Result<double> (*read)(const OrderedJson &),
                    ModulePatterns &patterns) {
  if (!value.is_object() && !value.is_null())
    return fail("expected an object");
  for (const auto &[pattern, entry] : value.items()) {
    LLMC_ASSIGN(const double number, read(entry));
    patterns.emplace_back(pattern, number);
  }
  return {};
}

Status readChoice(const OrderedJson &value, ModuleChoice &choice) {
  if (value.is_array() && std::ranges::all_of(value, &OrderedJson::is_string))
    choice.endings = value.get<std::vector<std::string>>();
  else if (!value.is_string() && !value.is_null())
    return fail("expected a list of names or a regular expression");
  else if (value.is_string() && value != "all-linear")
    choice.regex = value.get<std::string>();
  return {};
}

/// One number stands for a list of it.
Status readLayers(const OrderedJson &value, std::vector<std::string> &layers) {
  for (const OrderedJson &layer : value) {
    if (!layer.is_number_integer())
      return fail("expected the numbers of layers");
    layers.push_back(layer.dump());
  }
  return {};
}

Status checkInitialisation(const OrderedJson &value) {
  if (value.is_boolean() || value == "gaussian" || value == "eva" || value == "orthogonal")
    return {};
  return fail("such an adapter may need changed base weights; have PEFT convert it to plain LoRA");
}

Status readOption(const std::string &key, const OrderedJson &value, AdapterConfig &config) {
  if (key == "r") {
    LLMC_ASSIGN(const double rank, readRank(value));
    config.settings.rank = static_cast<int64_t>(rank);
  } else if (key == "lora_alpha") {
    LLMC_ASSIGN(config.settings.alpha, readNumber(value));
  } else if (key == "lora_dropout") {
    LLMC_ASSIGN(config.settings.dropout, readNumber(value));
  } else if (key == "use_rslora") {
    LLMC_ASSIGN(config.settings.useRslora, readFlag(value));
  } else if (key == "use_dora") {
    LLMC_ASSIGN(config.useDora, readFlag(value));
  } else if (key == "fan_in_fan_out") {
    LLMC_ASSIGN(config.fanInFanOut, readFlag(value));
  } else if (key == "rank_pattern") {
    return readPatterns(value, readRank, config.rankPattern);
  } else if (key == "alpha_pattern") {
    return readPatterns(value, readNumber, config.alphaPattern);
  } else if (key == "target_modules" || key == "exclude_modules") {
    return readChoice(value, key == "target_modules" ? config.targets : config.excluded);
  } else if (key == "target_parameters") {
    return value.is_string() ? fail("expected a list of names")
                             : readChoice(value, config.parameters);
  } else if (key == "layers_to_transform") {
    return readLayers(value, config.layers);
  } else if (key == "modules_to_save" || key == "bias") {
    config.trainsWholeTensors |= !isUnused(value) && value != "none";
    if (key == "modules_to_save" && value.is_array())
      return readChoice(value, config.copied);
  } else if (key == "init_lora_weights") {
    return checkInitialisation(value);
  } else if (key == "task_type") {
    if (!value.is_null() && value != "CAUSAL_LM")
      return fail("llmc runs CAUSAL_LM alone");
  } else if (key != "peft_type" && !isUnused(value) &&
             std::ranges::count(kOptionsWithoutEffect, key) == 0) {
    return fail("llmc does not implement this option; merge the adapter with PEFT");
  }
  return {};
}

/// Whether `module` is `start` and then `source`, both regular expressions.
Result<bool> matchesWhole(std::string_view start, const std::string &source,
                          const std::string &module) {
  const std::string context = "the pattern " + jsonExcerpt(source);
  LLMC_ASSIGN(
      const auto pattern,
      tokenizer::Pattern::regex(fmt::format(R"(\A{}({})$)", start, source)).within(context));
  LLMC_ASSIGN(const auto segments, pattern.segment(module).within(context));
  return std::ranges::any_of(segments, &tokenizer::Segment::matches);
}

/// The value of the first pattern that matches whole dotted parts at the end of `module`.
Result<double> lookUp(const ModulePatterns &patterns, const std::string &module, double otherwise) {
  for (const auto &[source, value] : patterns) {
    LLMC_ASSIGN(const bool matches, matchesWhole(R"((.*\.)?)", source, module));
    if (matches)
      return value;
  }
  return otherwise;
}

/// The first number in a module's path, or nothing.
std::string layerOf(const std::string &module) {
  for (size_t dot = module.find('.'); dot != std::string::npos; dot = module.find('.', dot + 1))
    if (const size_t end = module.find_first_not_of("0123456789", dot + 1);
        end != std::string::npos && end > dot + 1 && module[end] == '.')
      return module.substr(dot + 1, end - dot - 1);
  return "";
}

} // namespace

Result<bool> ModuleChoice::matches(const std::string &module) const {
  if (regex)
    return matchesWhole("", *regex, module);
  return std::ranges::any_of(endings, [&](const std::string &ending) {
    return module == ending || module.ends_with("." + ending);
  });
}

Status AdapterConfig::checkTargeted(const std::string &module) const {
  const auto refuse = [&](std::string_view option) {
    return fail("\"{}\" leaves out {}, so PEFT would ignore the tensors that adapt it", option,
                module);
  };
  LLMC_ASSIGN(const bool isParameter, parameters.matches(module + ".weight"));
  if (isParameter)
    return {};
  LLMC_ASSIGN(const bool isTarget, targets.matches(module));
  LLMC_ASSIGN(const bool isExcluded, excluded.matches(module));
  if (isExcluded)
    return refuse("exclude_modules");
  if (!isTarget && !(targets.empty() && parameters.empty()))
    return refuse("target_modules");
  // A module that is named in full is adapted in any layer.
  if (!layers.empty() && std::ranges::count(layers, layerOf(module)) == 0 &&
      std::ranges::count(targets.endings, module) == 0)
    return refuse("layers_to_transform");
  return {};
}

float LoraSettings::scale() const {
  const auto divisor = static_cast<double>(rank);
  return static_cast<float>(alpha / (useRslora ? std::sqrt(divisor) : divisor));
}

Result<LoraSettings> AdapterConfig::settingsOf(const std::string &module) const {
  LoraSettings own = settings;
  LLMC_ASSIGN(const double rank, lookUp(rankPattern, module, static_cast<double>(settings.rank)));
  own.rank = static_cast<int64_t>(rank);
  LLMC_ASSIGN(own.alpha, lookUp(alphaPattern, module, settings.alpha));
  return own;
}

Result<AdapterConfig> readAdapterConfig(const std::filesystem::path &path) {
  LLMC_ASSIGN(const std::string text, readFile(path, kMaxJsonFileBytes));
  LLMC_ASSIGN(const OrderedJson options, parseOrderedJson(text).within(path.string()));
  if (!options.contains("peft_type"))
    return fail("{} has no \"peft_type\"", path.string());
  if (options["peft_type"] != "LORA")
    return fail("{}: \"peft_type\" is {}; llmc reads LORA alone", path.string(),
                orderedJsonExcerpt(options["peft_type"]));
  AdapterConfig config;
  for (const auto &[key, value] : options.items())
    LLMC_TRY(readOption(key, value, config)
                 .within(fmt::format("{}: {} is {}", path.string(), jsonExcerpt(key),
                                     orderedJsonExcerpt(value))));
  return config;
}

std::string formatAdapterConfig(const AdapterConfig &config, const std::string &baseModel) {
  assert(!config.useDora);
  // Some readers insist on integers.
  const auto number = [](double value) {
    return value == std::floor(value) ? Json(static_cast<int64_t>(value)) : Json(value);
  };
  Json options{
      {"base_model_name_or_path", baseModel.empty() ? Json() : Json(baseModel)},
      {"bias", "none"},
      {"fan_in_fan_out", config.fanInFanOut},
      {"inference_mode", true},
      {"lora_alpha", number(config.settings.alpha)},
      {"lora_dropout", config.settings.dropout},
      {"peft_type", "LORA"},
      {"r", config.settings.rank},
      {"target_modules", config.targets.endings},
      {"task_type", "CAUSAL_LM"},
      {"use_rslora", config.settings.useRslora},
  };
  if (!config.parameters.empty())
    options["target_parameters"] = config.parameters.endings;
  for (const auto &[pattern, rank] : config.rankPattern)
    options["rank_pattern"][pattern] = number(rank);
  for (const auto &[pattern, alpha] : config.alphaPattern)
    options["alpha_pattern"][pattern] = number(alpha);
  return options.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

} // namespace llmc
