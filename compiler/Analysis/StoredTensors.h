// The tensors of the checkpoint that a model reads.
#pragma once

#include "dialects/Transformer/Transformer.h"

namespace llmc {

struct TensorRead {
  transformer::WeightOp weight;
  std::string weightName; ///< With its layer's number.
  std::string storedName; ///< With its expert's number too.
};

/// One entry for each weight of `top` and of every layer that it applies, and for each expert of a
/// stack. Names that are spelled differently in the model can be equal here.
std::vector<TensorRead> tensorsReadBy(mlir::func::FuncOp top);

} // namespace llmc
