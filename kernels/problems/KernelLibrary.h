// The tuned road. The compiler states a problem; a target's library answers with a routine.
//
// Operands are dense, row-major and aligned to 256 bytes. A step may end in padding rows, whose
// inputs are finite and whose outputs must be written, with any finite value.
#pragma once

#include "kernels/abi/Encoding.h"
#include "kernels/abi/Routine.h"
#include "kernels/tuning/Tuning.h"

#include <memory>

namespace llmc {

/// What happens to a matmul's sums, emitted from the IR. It sees adjacent columns in pairs, and
/// is called once for each pair of each row. With an odd column count the last `second` is 0.
///
/// CUDA: `code` is C++ that defines
///   __device__ __forceinline__ void epilogue(void *const *operands, int row, int pair,
///                                            float first, float second)
/// in namespace llmc, and may use the types `bf16` and `f16`, `float toFloat(T)`, `T
/// fromFloat<T>(float)` and libdevice's functions. CPU: `code` names a function of the artifact,
///   void (void *const *operands, int64_t row, int64_t firstPair, int64_t pairs, const float *sums)
/// where `sums` holds 2 * pairs values.
struct Epilogue {
  /// Lets a library skip the call when its own matmul does the same.
  enum class Form : uint8_t {
    General,
    Store,       ///< operands[0][row, column] = sum, as `outputType`.
    AddResidual, ///< operands[0][row, column] = sum + operands[1][row, column], as `outputType`.
  };
  std::string code;
  int operandCount = 0;
  Form form = Form::General;
  /// Of operands[0]. A library that keeps the sums in scratch may round them to it.
  DataType outputType = DataType::F32;
  /// The sums may be rounded to the weight's type, whatever the outputs' types are.
  bool takesRoundedSums = false;
  /// CUDA: defines `wideEpilogue`, as kernels/cuda/WideEpilogue.cuh describes it. Empty if the
  /// columns do not come in runs of 8.
  std::string wideCode;
};

enum class NormKind : uint8_t { None, Rms, Layer };

/// `epilogue(norm(input) * weight^T)`. The epilogue's operands follow the four named here.
///
/// A quantized weight is a [columns, K] matrix in one of the layouts of kernels/abi/Encoding.h.
struct MatmulProblem {
  enum Operand {
    kInput,  ///< [rows, K] of inputType.
    kWeight, ///< [columns, K] of weightType. Never written.
    kGain,   ///< [K] f32, never written. Not to be read without a norm.
    kShift,  ///< [K] f32, never written. Not to be read unless the norm is Layer.
    kFirstEpilogueOperand
  };
  int64_t maxRows = 1, columns = 0, sizeK = 0;
  /// F32 under a norm, and otherwise the library's activationType().
  DataType inputType = DataType::F32;
  DataType weightType = DataType::F32;
  NormKind norm = NormKind::None;
  float epsilon = 0;
  float gainOffset = 0; ///< The norm multiplies by gain + gainOffset.
  Epilogue epilogue;
  DataType widenedType = DataType::F32; ///< With a quantized weight, the activationType().
  Tuning tuning;
  Grouping grouping;
  bool roundsInput = false; ///< With a weight in groups, the input may be rounded to integers.
  /// Against 8-bit weights, those integers must have 16 bits. Bytes for a head's input would cost
  /// as much accuracy as in all other matmuls together.
  bool needsWideInput = false;

  Encoding encoding() const { return {weightType, grouping}; }
  /// The float type in which the weight enters the matmul.
  DataType factorType() const { return isQuantized(weightType) ? widenedType : weightType; }
};

/// What attention does to its scores besides scaling and capping them.
///
/// `code` is emitted from the IR. It sees a scaled score, the positions of its query and its key,
/// and the head's value, or 0. It gives the new score and, in a backward pass, its slope. It may be
/// called for keys that are not seen. CUDA: C++ that defines
///   __device__ __forceinline__ void rescore(void *const *operands, float score, float query,
///                                           float key, float head)
/// in namespace llmc, and stores the two through `operands`. CPU: the name of a cpu::ScoreFunction.
struct ScoreOptions {
  bool sinks = false;      ///< kSinks, [heads] f32, has a logit that joins each head's softmax.
  bool headValues = false; ///< kHeadValues, [heads] f32, has the values for `code`.
  std::string code;        ///< May be empty.
};

/// Causal attention over a paged cache that already holds this step's keys and values.
/// Entries past a token's position hold stale or unwritten data, and must not be read.
/// No kernel writes positions, batch slots, starts or the block table, so they may be read before a
/// dependency wait. In a decode step, so may the pages before a token's own.
struct AttentionProblem {
  enum Operand {
    kQuery,      ///< [rows, heads, headDim] of activationType().
    kKeys,       ///< [pages, kvHeads, kPageSize, headDim] of cacheType; see cachedHeadBytes().
    kValues,     ///< Like kKeys.
    kPositions,  ///< [rows] i32, consecutive within a sequence. A token sees 0..position.
    kBatchSlots, ///< [rows] i32: the token's row of kBlockTable, or -1 for padding.
    kStarts,     ///< [sequences + 1] i32: each sequence's first row. Padding sequences are empty.
    kBlockTable, ///< [batch slots, pagesPerBatchSlot] i32 page numbers.
    kOutput,     ///< Like kQuery.
    kSinks,      ///< This and the next are there only if `scores` says so.
    kHeadValues,
  };
  int64_t maxRows = 1, maxSequences = 1, maxContext = 1, pagesPerBatchSlot = 1;
  int64_t heads = 0, kvHeads = 0;
  int64_t headDim = 0; ///< Any size from 1 to kMaxHeadDim.
  DataType cacheType = DataType::F32;
  float scale = 1;
  float softCap = 0;  ///< Scaled scores become softCap * tanh(score / softCap); 0 is off.
  int64_t window = 0; ///< Positions that a token sees, its own included; 0 is all.
  Tuning tuning;
  ScoreOptions scores;
  /// The queries are those of some of the step's tokens. kStarts then has each one's row in
  /// kPositions and kBatchSlots.
  bool picked = false;
  DataType widenedType = DataType::F32; ///< With a quantized cache, the activationType().

  /// The float type in which keys and values enter the matmuls.
  DataType factorType() const { return isQuantized(cacheType) ? widenedType : cacheType; }
};
inline constexpr int64_t kMaxHeadDim = 576;

struct DeltaRuleShape {
  int64_t maxRows = 1, maxSequences = 1;
  int64_t keyHeads = 0, valueHeads = 0;
  int64_t keyDim = 0, valueDim = 0; ///< Any sizes from 1 to kMaxDeltaRuleDim.
  /// The model's. All operands are f32, but if this is bf16 a matmul's factors may be rounded to
  /// it.
  DataType type = DataType::F32;
};
inline constexpr int64_t kMaxDeltaRuleDim = 256;

/// The gated delta rule, from the state on one page to that on another.
struct DeltaRuleProblem {
  enum Operand {
    kQuery,         ///< [rows, keyHeads, keyDim].
    kKey,           ///< Like kQuery.
    kValue,         ///< [rows, valueHeads, valueDim].
    kLogDecay,      ///< [rows, valueHeads].
    kBeta,          ///< Like kLogDecay.
    kStarts,        ///< [sequences + 1] i32. Padding sequences are empty, and come last.
    kState,         ///< [pages, valueHeads, keyDim, valueDim].
    kPreviousPages, ///< [rows] i32: what the row's sequence starts from. These are not written.
    kNextPages,     ///< [sequences] i32: where its state goes.
    kOutput,        ///< Like kValue.
  };
  DeltaRuleShape shape;
};

/// Picks each sequence's next token, or its beam candidates. Rows are sequences.
struct SamplingProblem {
  enum Operand {
    kLogits,     ///< [rows, vocabulary] f32. May be overwritten.
    kSettings,   ///< [rows] SamplingSettings.
    kSeenTokens, ///< [2 * batch slots, ceil(vocabulary / 32)] u32 bit sets; gains the picked token.
    kLastTokens, ///< [batch slots] i32; receives the picked token, or after a NaN any valid one.
    kPicked,     ///< [rows] i32; receives it too, or kNotFinite.
    kCandidates, ///< [rows, kMaxCandidates] Candidate.
  };
  int64_t maxRows = 1, vocabulary = 0;
};

/// Softmax over a router's logits, then the `chosen` likeliest experts, lowest index first on ties.
struct RoutingProblem {
  enum Operand {
    kLogits,  ///< [rows, experts] f32.
    kWeights, ///< Out: [rows, chosen] f32, in descending order.
    kExperts, ///< Out: [rows, chosen] i32. Always valid and distinct, even after a NaN.
  };
  int64_t maxRows = 1, experts = 0, chosen = 0;
  bool renormalize = false; ///< Scales the chosen weights to sum to 1.
};

/// A matmul in which each of a token's `chosen` assignments uses its own expert's matrix. Only
/// chosen experts are read. The epilogue's `row` is token * chosen + assignment, and its form is
/// not used. A quantized weight is one matrix of experts * columns rows; if it is in groups,
/// `columns` is a multiple of kStripRows.
struct GroupedMatmulProblem {
  enum Operand {
    kInput,   ///< [rows, K], or [rows, chosen, K] if inputPerAssignment; activationType().
    kWeight,  ///< [experts, columns, K] of weightType. Never written.
    kExperts, ///< [rows, chosen] i32.
    kFirstEpilogueOperand
  };
  int64_t maxRows = 1, experts = 0, chosen = 0, columns = 0, sizeK = 0;
  bool inputPerAssignment = false;
  DataType weightType = DataType::F32;
  Epilogue epilogue;
  DataType widenedType = DataType::F32; ///< With a quantized weight, the activationType().
  Tuning tuning;
  Grouping grouping;
  bool roundsInput = false; ///< With a weight in groups, the input may be rounded to integers.

  Encoding encoding() const { return {weightType, grouping}; }
  /// The float type in which the weight enters the matmul.
  DataType factorType() const { return isQuantized(weightType) ? widenedType : weightType; }
};

struct RoutinePlan {
  Routine routine;
  /// CUDA C++ for NVRTC. A launch's `module` indexes this list, or is kLibrary. Equal texts are
  /// compiled once.
  std::vector<std::string> sources;
};

class KernelLibrary {
public:
  virtual ~KernelLibrary() = default;

  /// How matmuls and attention want their inputs stored in a model of `modelType`.
  virtual DataType activationType(DataType modelType) const = 0;
  /// Whether the matmul kernels take this inner size. Others go by the general road.
  virtual bool takesK(int64_t sizeK) const = 0;
  /// The same for a weight that is quantized by row. All take one that is in groups.
  virtual bool takesQuantizedK(int64_t sizeK) const { return takesK(sizeK); }

  virtual RoutinePlan plan(const MatmulProblem &problem) const = 0;
  virtual RoutinePlan plan(const GroupedMatmulProblem &problem) const = 0;
  virtual RoutinePlan plan(const AttentionProblem &problem) const = 0;
  virtual RoutinePlan plan(const DeltaRuleProblem &problem) const = 0;
  virtual RoutinePlan plan(const SamplingProblem &problem) const = 0;
  virtual RoutinePlan plan(const RoutingProblem &problem) const = 0;
};

std::unique_ptr<KernelLibrary> makeCpuKernelLibrary();
/// `computeCapability` is 80 for sm_80, and so on.
std::unique_ptr<KernelLibrary> makeCudaKernelLibrary(int computeCapability);

} // namespace llmc
