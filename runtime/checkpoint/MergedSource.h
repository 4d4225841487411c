// Adds an adapter to weights as they are read. Adapter.h has the entry point for an artifact.
#pragma once

#include "runtime/checkpoint/Adapter.h"

#include <span>

namespace llmc {

struct MergeTarget {
  std::span<const Weight> weights;
  std::string optionalPrefix; ///< The adapter's names may have or lack this start.
  /// Whether the matrix that `module` adapts is stored [in, out]. Never asked of an embedding.
  std::function<bool(const WeightPiece &piece, const LoraModule &module)> isInputMajor;
  /// The type that a tensor will end up in, if that is not the one in which it is read.
  std::function<DataType(const std::string &tensor)> savedType;
};

/// Holds the adapter's factors in f32. With DoRA it reads the adapted matrices once, for the
/// lengths of their rows, before it returns.
Result<std::unique_ptr<WeightSource>> makeMergedSource(std::unique_ptr<WeightSource> base,
                                                       Adapter adapter, const MergeTarget &target);

} // namespace llmc
