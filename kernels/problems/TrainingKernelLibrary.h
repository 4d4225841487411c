// The tuned kernels that only a train step needs. KernelLibrary.h has the conventions.
//
// `type` is f32 or bf16, and `narrow` stands for the library's activationType(type). Padding rows
// carry zero gradients and finite activations. No kernel uses float atomics: a step is repeatable.
#pragma once

#include "kernels/problems/KernelLibrary.h"

namespace llmc {

/// `output[columns, sizeK] (+)= gradient^T * input`: the gradient of a matmul's weight.
struct OuterProductProblem {
  enum Operand {
    kGradient, ///< [rows, columns] narrow.
    kInput,    ///< [rows, K] narrow.
    kOutput,   ///< [columns, K] f32.
  };
  int64_t maxRows = 1, columns = 0, sizeK = 0; ///< Any sizes, down to a LoRA rank of 1.
  DataType type = DataType::F32;
  bool accumulate = false;
};

/// The same for each expert, over the assignments that chose it.
struct GroupedOuterProductProblem {
  enum Operand {
    kGradient, ///< [rows, chosen, columns] narrow.
    kInput,    ///< [rows, K], or [rows, chosen, K] if inputPerAssignment; narrow.
    kExperts,  ///< [rows, chosen] i32.
    kOutput,   ///< [experts, columns, K] f32.
  };
  int64_t maxRows = 1, experts = 0, chosen = 0, columns = 0, sizeK = 0;
  bool inputPerAssignment = false;
  DataType type = DataType::F32;
  bool accumulate = false;
};

/// `output[width] (+)= the sum of the rows`: the gradient of a bias or a gain.
struct ColumnSumProblem {
  enum Operand {
    kInput,  ///< [rows, width] of inputType.
    kOutput, ///< [width] f32.
  };
  int64_t maxRows = 1, width = 0;
  DataType inputType = DataType::F32;
  bool accumulate = false;
};

/// `output[ids[row]] (+)= gradient[row]`: the gradient of an embedding table. Without `accumulate`,
/// rows that no id names become zero.
struct ScatterProblem {
  enum Operand {
    kGradient, ///< [rows, width] f32.
    kIds,      ///< [rows] i32. One outside the table counts as its last row.
    kOutput,   ///< [tableRows, width] f32.
  };
  int64_t maxRows = 1, tableRows = 0, width = 0;
  bool accumulate = false;
  int64_t idsPerRow = 1; ///< kGradient and kIds have this many times the rows.
};

/// Causal attention over whole packed sequences, with no cache. Scores never exist in memory.
/// Rows from starts[sequences] on are padding, and get zeros in every output.
struct PackedAttentionProblem {
  enum Operand {
    kQuery,     ///< [rows, heads, headDim] narrow.
    kKey,       ///< [rows, kvHeads, headDim] narrow.
    kValue,     ///< Like kKey.
    kPositions, ///< [rows] i32, from 0 in each sequence.
    kStarts,    ///< [sequences + 1] i32. Padding sequences are empty.
    kOutput,    ///< Like kQuery. The forward pass writes this and the next.
    kLogSumExp, ///< [rows, heads] f32.
    // The backward pass reads all of the above, and has these too:
    kOutputGradient, ///< Like kQuery.
    kQueryGradient,  ///< Out: like kQuery.
    kKeyGradient,    ///< Out: like kKey.
    kValueGradient,  ///< Out: like kKey.
    kSinks,          ///< In either pass, this and the next are there only if `scores` says so.
    kHeadValues,
    kSeeds, ///< With `dropout`: [rows, heads] f32, for dropoutStream() of kernels/abi/Random.h.
  };
  /// Where the query, the key and the value start when all are columns of one array, which their
  /// three operands then name. All four are multiples of 8.
  struct Columns {
    int64_t rowWidth = 0; ///< 0 when each has its own array.
    int64_t query = 0, key = 0, value = 0;
  };
  bool backward = false;
  int64_t maxRows = 1, maxSequences = 1, maxContext = 1;
  int64_t heads = 0, kvHeads = 0, headDim = 0;
  DataType type = DataType::F32;
  float scale = 1, softCap = 0;
  int64_t window = 0;
  Columns inputs, gradients; ///< Only the CUDA library takes these.
  ScoreOptions scores;
  float dropout = 0; ///< The rate, on the softmax's result.
};

/// The gated delta rule over whole packed sequences. Padding rows get zeros in every output.
struct PackedDeltaRuleProblem {
  /// The first six are DeltaRuleProblem's.
  enum Operand {
    kOutput = DeltaRuleProblem::kStarts + 1, ///< The backward pass reads its gradient here.
    kFirstGradient, ///< Out, in the backward pass: those of the five inputs, in their order.
  };
  DeltaRuleShape shape; ///< With as many key heads as value heads.
  bool backward = false;
};

/// The head's matmul and the cross-entropy in one, a chunk of rows at a time, so that scratch
/// stays far below rows x vocabulary. The loss is `-sum of lossWeights[row] * logprobs[row]`.
struct HeadLossProblem {
  enum Operand {
    kInput,          ///< [rows, K] narrow.
    kWeight,         ///< [vocabulary, K] of `type`.
    kTargets,        ///< [rows] i32.
    kLossWeights,    ///< [rows] f32. Rows of weight 0 may be skipped, with zeros in their outputs.
    kLogprobs,       ///< Out: [rows] f32, of the target.
    kInputGradient,  ///< Out, if inputGradient: [rows, K] f32.
    kWeightGradient, ///< Added to, if weightGradient: [vocabulary, K] f32.
  };
  int64_t maxRows = 1, vocabulary = 0, sizeK = 0; ///< Any sizes.
  DataType type = DataType::F32;
  float softCap = 0; ///< Logits become softCap * tanh(logit / softCap); 0 is off.
  bool inputGradient = false, weightGradient = false;
  bool accumulate = true; ///< False sets kWeightGradient, whatever it held.
};

/// Adds one gradient's sum of squares to OptimizerSettings::sumOfSquares.
struct SquareSumProblem {
  enum Operand {
    kGradient, ///< [elements] f32.
    kSettings, ///< OptimizerSettings.
  };
  int64_t elements = 0;
  int64_t copies = 1; ///< The ranks that hold these same elements. The sum is divided by it.
};

/// One AdamW update as PyTorch's, of a gradient that is clipped as by clip_grad_norm_. It leaves
/// the gradient at zero. If the sum of squares is not finite, it changes nothing else.
struct AdamWProblem {
  enum Operand {
    kWeight,   ///< [elements] of `type`.
    kMaster,   ///< [elements] f32. The same memory as kWeight if that is f32.
    kGradient, ///< [elements] f32, like the next two.
    kFirstMoment,
    kSecondMoment,
    kSettings, ///< OptimizerSettings.
  };
  int64_t elements = 0;
  DataType type = DataType::F32;
};

class TrainingKernelLibrary {
public:
  virtual ~TrainingKernelLibrary() = default;

  /// The gradient of a matmul's input: the weight is [K, columns], or [experts, K,
  /// columns]. There is no norm, a grouped input is always per assignment, and any K and columns
  /// are taken.
  virtual RoutinePlan planTransposed(const MatmulProblem &problem) const = 0;
  virtual RoutinePlan planTransposed(const GroupedMatmulProblem &problem) const = 0;

  virtual RoutinePlan plan(const OuterProductProblem &problem) const = 0;
  virtual RoutinePlan plan(const GroupedOuterProductProblem &problem) const = 0;
  virtual RoutinePlan plan(const ColumnSumProblem &problem) const = 0;
  virtual RoutinePlan plan(const ScatterProblem &problem) const = 0;
  virtual RoutinePlan plan(const PackedAttentionProblem &problem) const = 0;
  virtual RoutinePlan plan(const PackedDeltaRuleProblem &problem) const = 0;
  virtual RoutinePlan plan(const HeadLossProblem &problem) const = 0;
  virtual RoutinePlan plan(const SquareSumProblem &problem) const = 0;
  virtual RoutinePlan plan(const AdamWProblem &problem) const = 0;
};

std::unique_ptr<TrainingKernelLibrary> makeCpuTrainingKernelLibrary();
std::unique_ptr<TrainingKernelLibrary> makeCudaTrainingKernelLibrary(int computeCapability);

} // namespace llmc
