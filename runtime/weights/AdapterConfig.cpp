#include "runtime/weights/AdapterConfig.h"

#include "runtime/base/Json.h"
#include "runtime/text/tokenizer/Pattern.h"

#include <cmath>

namespace llmc {
namespace {

constexpr int64_t kMaxRank = 1 << 16;

/// These describe the adapter, say how it was initialised, or choose the tensors that it holds.
constexpr std::string_view kOptionsWithoutEffect[] = {"auto_mapping",
                                                      "base_model_name_or_path",
                                                      "bias",
                                                      "corda_config",
                                                      "eva_config",
                                                      "exclude_modules",
                                                      "inference_mode",
                                                      "layers_pattern",
                                                      "layers_to_transform",
                                                      "loftq_config",
                                                      "lora_bias",
                                                      "megatron_core",
                                                      "modules_to_save",
                                                      "peft_version",
                                                      "qalora_group_size",
                                                      "revision",
                                                      "runtime_config",
                                                      "target_modules"};

bool isUnused(const Json &value) { return value.empty() || value == false; }

Result<double> readNumber(const Json &value) {
  constexpr double kLargest = 1e9;
  if (!value.is_number() || std::abs(value.get<double>()) > kLargest)
    return fail("expected a number up to {}", kLargest);
  return value.get<double>();
}

Result<double> readRank(const Json &value) {
  if (!value.is_number_integer() || value < 1 || value > kMaxRank)
    return fail("expected a rank from 1 to {}", kMaxRank);
  return value.get<double>();
}

Result<bool> readFlag(const Json &value) {
  if (!value.is_boolean() && !value.is_null())
    return fail("expected true or false");
  return value == true;
}

Status readPatterns(const Json &value, Result<double> (*read)(const Json &),
                    std::map<std::string, double> &patterns) {
  if (!value.is_object() && !value.is_null())
    return fail("expected an object");
  for (const auto &[pattern, entry] : value.items()) {
    LLMC_ASSIGN(patterns[pattern], read(entry));
  }
  return {};
}

Status checkInitialisation(const Json &value) {
  if (value.is_boolean() || value == "gaussian" || value == "eva" || value == "orthogonal")
    return {};
  return fail("such an adapter may need changed base weights; have PEFT convert it to plain LoRA");
}

Status readOption(const std::string &key, const Json &value, AdapterConfig &config) {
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

/// The value of the first pattern that matches whole dotted parts at the end of `module`.
Result<double> lookUp(const std::map<std::string, double> &patterns, const std::string &module,
                      double otherwise) {
  for (const auto &[source, value] : patterns) {
    const std::string context = "the pattern " + jsonExcerpt(source);
    LLMC_ASSIGN(const auto pattern,
                tokenizer::Pattern::regex(R"(\A(.*\.)?()" + source + ")$").within(context));
    LLMC_ASSIGN(const auto segments, pattern.segment(module).within(context));
    if (std::ranges::any_of(segments, &tokenizer::Segment::matches))
      return value;
  }
  return otherwise;
}

} // namespace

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
  LLMC_ASSIGN(const Json options, readJsonFile(path));
  if (!options.contains("peft_type"))
    return fail("{} has no \"peft_type\"", path.string());
  if (options["peft_type"] != "LORA")
    return fail("{}: \"peft_type\" is {}; llmc reads LORA alone", path.string(),
                jsonExcerpt(options["peft_type"]));
  AdapterConfig config;
  for (const auto &[key, value] : options.items())
    LLMC_TRY(readOption(key, value, config)
                 .within(fmt::format("{}: {} is {}", path.string(), jsonExcerpt(key),
                                     jsonExcerpt(value))));
  return config;
}

std::string formatAdapterConfig(const AdapterConfig &config,
                                const std::vector<std::string> &targets,
                                const std::string &baseModel) {
  assert(config.rankPattern.empty() && config.alphaPattern.empty() && !config.useDora);
  const double alpha = config.settings.alpha;
  const Json options{
      {"base_model_name_or_path", baseModel.empty() ? Json() : Json(baseModel)},
      {"bias", "none"},
      {"fan_in_fan_out", config.fanInFanOut},
      {"inference_mode", true},
      // Some readers insist on an integer.
      {"lora_alpha", alpha == std::floor(alpha) ? Json(static_cast<int64_t>(alpha)) : Json(alpha)},
      {"lora_dropout", config.settings.dropout},
      {"peft_type", "LORA"},
      {"r", config.settings.rank},
      {"target_modules", targets},
      {"task_type", "CAUSAL_LM"},
      {"use_rslora", config.settings.useRslora},
  };
  return options.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

} // namespace llmc
