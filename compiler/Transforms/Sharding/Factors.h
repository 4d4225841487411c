// An op's factor rule with its sizes worked out: how a cut of one tensor carries over to the
// others.
#pragma once

#include "compiler/Analysis/Sharding.h"

namespace llmc {

/// A factor seen as [outer, ranks, the rest].
struct FactorCut {
  char factor = 0;
  int64_t outer = 1;
  bool operator==(const FactorCut &) const = default;
};

/// The operand that stands for `use` in a rule: itself, or for a cache the heads written to it.
mlir::OpOperand &tensorOperand(mlir::OpOperand &use);

/// Tensors are numbered as the op's operands, then its results.
class Factors {
public:
  /// An op without a rule has no factors, and so needs everything whole.
  explicit Factors(mlir::Operation *op);

  const FactorRule &rule() const { return rule_; }
  unsigned resultTensor(unsigned result) const { return operands_ + result; }

  /// Nothing if a cut at `outer` over `ranks` is not within one factor that can be split.
  std::optional<FactorCut> factorAt(unsigned tensor, int64_t outer, int64_t ranks) const;
  /// Where `cut` falls in the tensor, or Sharding::kWhole if that lacks the factor.
  int64_t outerIn(unsigned tensor, FactorCut cut) const;
  /// The sets of operands that can bring partial sums through the op, each only all together.
  llvm::SmallVector<llvm::SmallVector<unsigned, 2>, 2> linearSets() const;

private:
  struct Span {
    char factor;
    int64_t outer, size;
  };

  FactorRule rule_;
  unsigned operands_;
  std::vector<llvm::SmallVector<Span>> tensors_;
};

/// Holds each op's Factors from first use, so it must not outlive a change of types.
class FactorTable {
public:
  const Factors &operator[](mlir::Operation *op) { return all_.try_emplace(op, op).first->second; }

private:
  std::map<mlir::Operation *, Factors> all_;
};

} // namespace llmc
