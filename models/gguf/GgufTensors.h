// What llama.cpp's converter did to each family's tensors, as recipes that undo it.
#pragma once

#include "models/gguf/GgufConfig.h"

namespace llmc::models {

inline constexpr size_t kMaxGgufRecipes = 1 << 18;

/// From value `start` on, the checkpoint had [any, outer, inner, unit], and the file has
/// [any, inner, outer, unit].
struct AxisSwap {
  int64_t outer = 1, inner = 1, unit = 1, start = 0;
};

/// How to make one tensor of the checkpoint. It fits the shape of the first source.
struct GgufRecipe {
  enum class Change { None, PlusOne, NegatedExp };

  std::string name;
  std::vector<int64_t> shape;
  std::vector<std::string> sources; ///< End to end, unless it `joinsHeads`.
  std::optional<AxisSwap> swap;
  int64_t first = 0; ///< Where it begins after the swap, if it is only some rows.
  /// After the swap, there is a row for each index of the last axis of `shape`.
  bool isTransposed = false;
  /// The sources are [heads, columns, rows] and [heads, rows, columns]. A head has the rows of the
  /// first, and then those of the second.
  bool joinsHeads = false;
  Change change = Change::None; ///< What the converter did to each value.
};

/// `config` is that of `contents`. A tensor that the family does not have is refused.
Result<std::vector<GgufRecipe>> recipesOfGguf(const GgufContents &contents, const Json &config);

} // namespace llmc::models
