// Well-known model shapes by name. They have no weights: compile them with --random-weights.
#pragma once

#include "models/ReadConfig.h"

#include <string_view>

namespace llmc {
namespace models {

std::vector<std::string_view> presetNames();
std::optional<ParsedConfig> findPreset(std::string_view name);

} // namespace models

/// A table of the presets with their shapes and parameter counts.
std::string describePresets();

} // namespace llmc
