// The lists by which a quantization_config picks modules.
#pragma once

#include "runtime/text/tokenizer/Pattern.h"

#include <map>

namespace llmc {

/// The module whose matrix is `tensor`.
inline std::string_view moduleOf(std::string_view tensor) {
  return tensor.ends_with(".weight") ? tensor.substr(0, tensor.rfind('.')) : tensor;
}

/// Some configs list thousands of plain names, so those are looked up rather than tried in turn.
class ModulePatterns {
public:
  /// As models::Quantization has them. An expression that does not compile matches nothing.
  explicit ModulePatterns(const std::vector<std::string> &patterns);

  /// The index of the first that matches.
  std::optional<size_t> find(std::string_view module) const;

private:
  size_t findSpelled(std::string_view module) const;

  std::map<std::string, size_t, std::less<>> names_;
  std::vector<std::pair<tokenizer::Pattern, size_t>> expressions_;
};

} // namespace llmc
