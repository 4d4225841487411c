// Which dimensions of which weights go on which mesh axes.
#pragma once

#include "runtime/base/Status.h"

#include <regex>
#include <vector>

namespace llmc {

/// These two are worked out from a model's structure, so they have no map.
inline constexpr std::string_view kTensorLayout = "tensor", kFsdpLayout = "fsdp";

/// For each dimension, its mesh axes.
using DimensionAxes = std::vector<std::vector<std::string>>;

/// Patterns for weights' names, matched as Keras does.
class LayoutMap {
public:
  struct Rule {
    std::string pattern;
    DimensionAxes axes;              ///< Of the tensor as it is stored.
    std::optional<std::regex> regex; ///< Absent if the pattern is none; it may still be a name.
  };

  /// The maps that llmc ships.
  static std::vector<std::string_view> shippedNames();
  /// A shipped map, the JSON itself, or else a file of it.
  static Result<LayoutMap> read(const std::string &nameOrPath);
  static Result<LayoutMap> parse(std::string_view json);

  const std::vector<Rule> &rules() const { return rules_; }
  /// A pattern that equals the name wins. Otherwise one at most may match all of it. Null for none.
  Result<const Rule *> match(const std::string &weight) const;

private:
  std::vector<Rule> rules_;
};

} // namespace llmc
