// What a weight is to its model, as its uses show.
#pragma once

#include "dialects/Transformer/Transformer.h"

namespace llmc {

/// Whether the device may keep it as codes: it is only a matmul's matrix or a table of tokens. A
/// router is left out, as it is tiny, and a small error in it can swap a token's experts.
bool mayBeEncoded(transformer::WeightOp weight);

/// A head, or a table of tokens.
bool hasRowForEachToken(transformer::WeightOp weight);

/// Whether its matmul gives attention's keys or values.
bool feedsCache(transformer::WeightOp weight);

/// Whether its matmul narrows what another has widened, as the last of an MLP does.
bool narrows(transformer::WeightOp weight);

} // namespace llmc
