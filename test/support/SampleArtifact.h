// A small valid artifact that uses every field. Its kernels exist in no device.
#pragma once

#include "runtime/artifact/Artifact.h"

namespace llmc::test {

/// A batch of 4 and a length of 40. Each program runs "embed" on tokens, "matmul" once a layer,
/// and "pick" on sequences. "matmul" has a variant for decoding up to 2 rows, one for up to 8
/// rows, and one of two launches for the rest. Its checkpoint is `table` [10, 4] and `gain` [4].
Artifact sampleArtifact(int layers = 2);

/// A weight that is the whole of one stored tensor.
Weight wholeWeight(std::string tensor, std::vector<int64_t> shape, DataType type = DataType::F32);

/// The sample with a third weight, in bf16, that learns: a second "table", or an adapter. Its train
/// and evaluate programs use that and "gain", and its update the four arrays of that.
Artifact sampleTrainingArtifact(TrainingKind kind);

} // namespace llmc::test
