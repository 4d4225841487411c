// The config.json that a GGUF file's metadata stands for.
#pragma once

#include "runtime/base/Json.h"

#include <map>
#include <vector>

namespace llmc::models {

struct GgufContents {
  const Json &metadata;
  /// By llama.cpp's names. No axis is empty, and no product of them overflows.
  std::map<std::string, std::vector<int64_t>> shapes;
  std::map<std::string, std::vector<float>> ropeFactors;
};

/// Whether the tensor is a part of the config, and so belongs in `ropeFactors`.
bool holdsRopeFactors(std::string_view name, const std::vector<int64_t> &shape);

/// Refuses, from the metadata alone, what is no language model of a family that can be restored.
Status checkGgufFamily(const Json &metadata);

Result<Json> configOfGguf(const GgufContents &contents);

} // namespace llmc::models
