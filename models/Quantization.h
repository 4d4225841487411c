// What a config's quantization_config says of how the checkpoint's matrices are stored.
#pragma once

#include "kernels/abi/DataType.h"
#include "runtime/base/Status.h"

#include <nlohmann/json_fwd.hpp>

#include <vector>

namespace llmc::models {

/// Each is tried on every module's name.
inline constexpr int64_t kMaxModuleExpressions = 1024;
/// What a regular expression for the start of a module's name begins with. Any other pattern is a
/// run of whole parts of the name.
inline constexpr std::string_view kExpressionPrefix = "re:";

struct Packing {
  DataType element = DataType::I4;
  bool isSymmetric = true;
  /// The rows and the columns that share a scale, or 0 for all of them.
  int64_t blockRows = 1, groupColumns = 0;
};

struct Quantization {
  enum class Method : uint8_t { None, Awq, Gptq, GptqV2, CompressedTensors, Fp8, Mxfp4 };
  Method method = Method::None;
  std::vector<std::string> skipped;   ///< Patterns of modules that are stored as floats.
  std::vector<std::string> targets;   ///< The first that matches a module decides,
  std::vector<Packing> packings;      ///< with one of these each.
  std::optional<Packing> linear;      ///< Of the linear layers that no target matches.
  DataType scaleType = DataType::F16; ///< The usual one. Only the tensors can tell.
  bool hasInputMajorLayers = false;   ///< As floats, the matrices of layers would be [in, out].
};

/// `config` is a whole config.json. A scheme that llmc does not read is refused by name.
Result<Quantization> readQuantization(const nlohmann::json &config);

} // namespace llmc::models
