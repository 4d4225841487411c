// What passes may ask of an op, so that adding an op edits no pass.
#pragma once

#include "mlir/IR/Builders.h"
#include "mlir/IR/OpDefinition.h"

namespace llmc {

/// A multiply-add counts as 2.
struct TokenCost {
  int64_t matrixFlops = 0;
  int64_t flopsPerVisibleToken = 0; ///< Attention's matrix work for each position that it sees.
  int64_t elementwiseFlops = 0;
  int64_t window = 0; ///< The most positions that a token sees; 0 is all before it.
  /// For each of them, matrix work that the kernel does and the model does not ask for.
  int64_t repeatedFlopsPerVisibleToken = 0;
};

/// One state of a SequenceOpInterface.
struct StateShape {
  int64_t width = 0;        ///< Its elements for each position, or for the sequence.
  int64_t window = 0;       ///< The last positions that are read; 0 is all.
  bool perSequence = false; ///< Such state is kept in f32, and any other in the model's type.
};

/// An einsum with one letter for each factor, such as "bti,oi->bto". An axis that is a product of
/// factors is written "(hd)". A factor that no result has is summed over, so splitting it leaves
/// partial sums. Operands past those listed are needed whole.
struct FactorRule {
  std::string einsum;
  std::string whole; ///< The factors that cannot be split.
  /// The sets of operands in which the op is linear, so that partial sums can pass through it:
  /// "0|1" for a product, "01" for a sum.
  std::string linear;
  /// The operand whose ids look up the first dimension of a table. The table is the result if that
  /// is static, and otherwise operand 1.
  std::optional<unsigned> ids;
  /// The size of the factor `z`, for shapes that do not imply it.
  int64_t sizeOfZ = 0;
  bool takesMaximum = false; ///< In place of the sum.
};

/// Within each run of `period` columns, column i < distance pairs with i + distance. The columns
/// from 2 * distance on pair with their neighbours. The default pairs all neighbours.
struct ColumnPairing {
  int64_t period = 2;
  int64_t distance = 1;
};

enum class FusionSwitch : uint8_t { Rope, BiasActivation };

/// May be written in a model. The compiler makes the other ops.
template <typename Op>
class ForModels : public mlir::OpTrait::TraitBase<Op, ForModels> {};

/// Numbering a token's elements in row-major order, element c of the result reads only element c of
/// the operands that have as many.
template <typename Op>
class Columnwise : public mlir::OpTrait::TraitBase<Op, Columnwise> {};

/// One element of the result is cheap to compute alone, so a consumer's kernel may do that.
template <typename Op>
class Elemental : public mlir::OpTrait::TraitBase<Op, Elemental> {};

/// Only renumbers or repeats elements. It is folded into its consumers' indexing under any switch.
template <typename Op>
class View : public mlir::OpTrait::TraitBase<Op, View> {};

/// Needs statistics of the whole last axis, which its decomposition marks with kRowStatistic.
template <typename Op>
class RowReduction : public mlir::OpTrait::TraitBase<Op, RowReduction> {};

/// Names memory that the runtime provides, and computes nothing.
template <typename Op>
class BufferSource : public mlir::OpTrait::TraitBase<Op, BufferSource> {};

/// Is sharded as one op, so that its parts agree on a split, and is decomposed before fusion.
template <typename Op>
class Expands : public mlir::OpTrait::TraitBase<Op, Expands> {};

/// Sums over the step's tokens, with a kernel that can also add to what its output holds.
template <typename Op>
class SumsTokens : public mlir::OpTrait::TraitBase<Op, SumsTokens> {};

/// Carries the declaration that implements TunedOpInterface.
template <typename Op>
class HasStorageCodes : public mlir::OpTrait::TraitBase<Op, HasStorageCodes> {};

/// Marks a linalg.generic that reduces its last loop, to be computed once for each row.
inline constexpr llvm::StringLiteral kRowStatistic = "transformer.row_statistic";

} // namespace llmc

#include "dialects/Interfaces/Interfaces.h.inc"
