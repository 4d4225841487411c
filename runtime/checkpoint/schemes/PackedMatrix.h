// Shows the tensors of a packed module as one matrix of codes.
#pragma once

#include "runtime/checkpoint/schemes/Slab.h"

namespace llmc {

/// The smallest that holds such a matrix as it is. `columns` is a multiple of kBlockCodes.
Encoding encodingFor(const models::Packing &packing, DataType scaleType, int64_t columns);

/// The float tensor that they stand for. It has codes if its inputs come in whole blocks.
StoredTensor tensorOf(std::string name, PackedTensors tensors);

} // namespace llmc
