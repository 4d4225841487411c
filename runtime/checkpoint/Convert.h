// Conversions among f32, f16 and bf16 on the host.
#pragma once

#include "kernels/abi/DataType.h"
#include "runtime/base/Status.h"

namespace llmc {

/// Converts `count` floats, rounding to nearest with ties to even. Infinities and NaNs stay what
/// they are. The arrays do not overlap, and need no alignment. Returns the first finite value that
/// became infinite, if any did.
std::optional<float> convertFloats(DataType from, const void *source, DataType to,
                                   void *destination, int64_t count);

/// The same for a model's values, where that is an error which names `tensor`.
Status convertWeights(std::string_view tensor, DataType from, const void *source, DataType to,
                      void *destination, int64_t count);

int64_t countNotFinite(const float *values, int64_t count);

/// `destination[column, row] = source[row, column]`. The source is dense, and the destination's
/// rows are `destinationStride` bytes apart.
void transposeFloats(DataType type, const void *source, int64_t rows, int64_t columns,
                     void *destination, int64_t destinationStride);

} // namespace llmc
