// PEFT's adapter_config.json.
#pragma once

#include "runtime/base/Status.h"

#include <filesystem>
#include <vector>

namespace llmc {

inline constexpr char kAdapterConfigFile[] = "adapter_config.json";

struct LoraSettings {
  int64_t rank = 8;
  double alpha = 8;
  bool useRslora = false;
  double dropout = 0; ///< In training.

  /// alpha / rank, or alpha / sqrt(rank) with rsLoRA.
  float scale() const;
};

/// Regular expressions for the end of a module's path, in written order. The first to match counts.
using ModulePatterns = std::vector<std::pair<std::string, double>>;

/// Ends of modules' paths, or one regular expression for a whole path.
struct ModuleChoice {
  std::vector<std::string> endings;
  std::optional<std::string> regex;

  bool empty() const { return endings.empty() && !regex; }
  Result<bool> matches(const std::string &module) const;
};

/// The options that bear on what a saved adapter computes.
struct AdapterConfig {
  LoraSettings settings;
  ModulePatterns rankPattern, alphaPattern;
  ModuleChoice targets, excluded;  ///< With no targets, the adapter's tensors choose.
  ModuleChoice parameters;         ///< target_parameters, such as the fused tensors of experts.
  std::vector<std::string> layers; ///< The numbers of those that are adapted, or none for all.
  ModuleChoice copied;             ///< modules_to_save, of which PEFT trains copies.
  bool trainsWholeTensors = false; ///< By modules_to_save or bias.
  bool useDora = false;
  bool fanInFanOut = false; ///< The adapted matrices are stored [in, out].

  /// Fails for a module that PEFT would not adapt, whatever tensors there are for it.
  Status checkTargeted(const std::string &module) const;
  /// `settings` after the patterns.
  Result<LoraSettings> settingsOf(const std::string &module) const;
};

/// Refuses by name any option that is in use and that llmc does not implement or does not know.
Result<AdapterConfig> readAdapterConfig(const std::filesystem::path &path);

/// The text of the file, for a config that lists its targets and has no DoRA.
std::string formatAdapterConfig(const AdapterConfig &config, const std::string &baseModel);

} // namespace llmc
