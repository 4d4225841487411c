// The names of problems and of their fields. Artifacts hold them, so none may change its meaning or
// its default.
#include "kernels/abi/Step.h"
#include "kernels/problems/KernelProblem.h"

#include <fmt/core.h>

#include <charconv>
#include <map>

namespace llmc {
namespace {

/// In the order of KernelProblem.
constexpr std::array<std::string_view, std::variant_size_v<KernelProblem>> kKinds = {
    "matmul",
    "grouped_matmul",
    "attention",
    "sampling",
    "routing",
    "transposed_matmul",
    "transposed_grouped_matmul",
    "outer_product",
    "grouped_outer_product",
    "column_sum",
    "scatter",
    "packed_attention",
    "head_loss",
    "square_sum",
    "adamw",
    "collective",
    "square_sum_exchange",
    "delta_rule",
    "packed_delta_rule"};

struct Range {
  int64_t least = 0, most = kUnbounded;
};

/// With at most 2^24 rows, these keep every size that a planner computes inside 63 bits.
constexpr Range kAxis{1, 1 << 24}, kElements{1, int64_t{1} << 46}, kRun{0, kElements.most};

using Names = std::vector<std::string_view>;

Names namesOf(bool) { return {"no", "yes"}; }
Names namesOf(NormKind) { return {"none", "rms", "layer"}; }
Names namesOf(Epilogue::Form) { return {"general", "store", "residual"}; }
Names namesOf(DataType) {
  return {"f32", "bf16", "f16", "i32", "int8", "fp8", "int4", "int5", "int6", "fp4"};
}
Names namesOf(CollectiveKind) {
  return {"all_reduce", "all_reduce_max", "all_gather", "reduce_scatter", "all_to_all"};
}

// Each calls field(name, member), with a range for an integer.

void visitFields(Epilogue &epilogue, auto &&field) {
  field("epilogue", epilogue.form);
  field("epilogue_function", epilogue.code);
  field("epilogue_operands", epilogue.operandCount, Range{0, 512});
  field("output", epilogue.outputType);
}

void visitWeightFields(auto &problem, auto &&field) {
  field("weight", problem.weightType);
  field("group", problem.grouping.columns, Range{0, kAxis.most});
  field("subgroup", problem.grouping.subColumns, Range{0, kBlockCodes});
  field("scale_type", problem.grouping.scaleType);
  field("offsets", problem.grouping.offsets);
  field("rounds_input", problem.roundsInput);
}

void visitFields(MatmulProblem &problem, auto &&field) {
  field("n", problem.columns, kAxis);
  field("k", problem.sizeK, kAxis);
  visitWeightFields(problem, field);
  field("wide_input", problem.needsWideInput);
  field("norm", problem.norm);
  field("epsilon", problem.epsilon);
  field("gain_offset", problem.gainOffset);
  visitFields(problem.epilogue, field);
}

/// A rank may hold fewer experts than a token chooses.
void visitFields(GroupedMatmulProblem &problem, auto &&field) {
  field("experts", problem.experts, kAxis);
  field("chosen", problem.chosen, kAxis);
  field("n", problem.columns, kAxis);
  field("k", problem.sizeK, kAxis);
  field("input_per_assignment", problem.inputPerAssignment);
  visitWeightFields(problem, field);
  visitFields(problem.epilogue, field);
}

template <typename Problem>
void visitFields(Transposed<Problem> &transposed, auto &&field) {
  visitFields(transposed.problem, field);
}

void visitAttentionFields(auto &problem, auto &&field) {
  field("heads", problem.heads, kAxis);
  field("kv_heads", problem.kvHeads, kAxis);
  field("head_dim", problem.headDim, Range{1, kMaxHeadDim});
  field("scale", problem.scale);
  field("soft_cap", problem.softCap);
  field("window", problem.window, Range{0, kAxis.most});
  field("sinks", problem.scores.sinks);
  field("head_values", problem.scores.headValues);
  field("score_function", problem.scores.code);
}

void visitFields(AttentionProblem &problem, auto &&field) {
  visitAttentionFields(problem, field);
  field("cache", problem.cacheType);
  field("picked", problem.picked);
}

void visitFields(PackedAttentionProblem &problem, auto &&field) {
  visitAttentionFields(problem, field);
  field("backward", problem.backward);
  field("dropout", problem.dropout);
}

void visitFields(DeltaRuleShape &shape, auto &&field) {
  field("key_heads", shape.keyHeads, Range{1, 1 << 16});
  field("value_heads", shape.valueHeads, Range{1, 1 << 16});
  field("key_dim", shape.keyDim, Range{1, kMaxDeltaRuleDim});
  field("value_dim", shape.valueDim, Range{1, kMaxDeltaRuleDim});
}

void visitFields(DeltaRuleProblem &problem, auto &&field) { visitFields(problem.shape, field); }

void visitFields(PackedDeltaRuleProblem &problem, auto &&field) {
  visitFields(problem.shape, field);
  field("backward", problem.backward);
}

void visitFields(SamplingProblem &problem, auto &&field) {
  field("vocabulary", problem.vocabulary, kAxis);
}

void visitFields(RoutingProblem &problem, auto &&field) {
  field("experts", problem.experts, kAxis);
  field("chosen", problem.chosen, Range{1, problem.experts});
  field("renormalize", problem.renormalize);
}

void visitFields(OuterProductProblem &problem, auto &&field) {
  field("n", problem.columns, kAxis);
  field("k", problem.sizeK, kAxis);
  field("accumulate", problem.accumulate);
}

void visitFields(GroupedOuterProductProblem &problem, auto &&field) {
  field("experts", problem.experts, kAxis);
  field("chosen", problem.chosen, kAxis);
  field("n", problem.columns, kAxis);
  field("k", problem.sizeK, kAxis);
  field("input_per_assignment", problem.inputPerAssignment);
  field("accumulate", problem.accumulate);
}

void visitFields(ColumnSumProblem &problem, auto &&field) {
  field("width", problem.width, kElements);
  field("input", problem.inputType);
  field("accumulate", problem.accumulate);
}

void visitFields(ScatterProblem &problem, auto &&field) {
  field("table_rows", problem.tableRows, kAxis);
  field("width", problem.width, kAxis);
  field("ids_per_row", problem.idsPerRow, kAxis);
  field("accumulate", problem.accumulate);
}

void visitFields(HeadLossProblem &problem, auto &&field) {
  field("vocabulary", problem.vocabulary, kAxis);
  field("k", problem.sizeK, kAxis);
  field("weight", problem.type);
  field("soft_cap", problem.softCap);
  field("input_gradient", problem.inputGradient);
  field("weight_gradient", problem.weightGradient);
  field("accumulate", problem.accumulate);
}

void visitFields(SquareSumProblem &problem, auto &&field) {
  field("elements", problem.elements, kElements);
  field("copies", problem.copies, kAxis);
}

void visitFields(AdamWProblem &problem, auto &&field) {
  field("elements", problem.elements, kElements);
  field("weight", problem.type);
}

void visitFields(CollectiveProblem &problem, auto &&field) {
  field("kind", problem.kind);
  field("axes", problem.axes);
  field("ranks", problem.ranks, Range{1, 1 << 16});
  field("width", problem.width, kElements);
  field("scatter_run", problem.scatterRun, kRun);
  field("gather_run", problem.gatherRun, kRun);
  field("type", problem.type);
}

void visitFields(SquareSumExchange &problem, auto &&field) { field("axes", problem.axes); }

template <typename Value>
std::string spell(const Value &value) {
  if constexpr (std::is_enum_v<Value> || std::is_same_v<Value, bool>) {
    const Names names = namesOf(value);
    return std::string(static_cast<size_t>(value) < names.size() ? names[static_cast<size_t>(value)]
                                                                 : "?");
  } else {
    return fmt::format("{}", value);
  }
}

template <typename Value>
bool parse(std::string_view text, Value &value) {
  if constexpr (std::is_same_v<Value, std::string>) {
    value = text;
    return true;
  } else if constexpr (std::is_enum_v<Value> || std::is_same_v<Value, bool>) {
    const Names names = namesOf(value);
    const auto found = std::ranges::find(names, text);
    value = static_cast<Value>(found - names.begin());
    return found != names.end();
  } else {
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    return error == std::errc() && end == text.end();
  }
}

template <size_t kIndex = 0>
std::optional<KernelProblem> emptyProblem(std::string_view kind) {
  if constexpr (kIndex == kKinds.size())
    return std::nullopt;
  else
    return kind == kKinds[kIndex] ? KernelProblem(std::in_place_index<kIndex>)
                                  : emptyProblem<kIndex + 1>(kind);
}

/// Sets the limits on rows, and says whether the fields agree with each other.
template <typename Problem>
bool complete(Problem &problem, const SymbolValues &limits) {
  if constexpr (requires { problem.maxRows; })
    problem.maxRows = limits.rows;
  if constexpr (requires { problem.pagesPerBatchSlot; })
    problem.pagesPerBatchSlot = ceilDiv(limits.context, kPageSize);
  if constexpr (requires { problem.heads; }) {
    problem.maxSequences = limits.sequences;
    problem.maxContext = limits.context;
    if constexpr (std::is_same_v<Problem, AttentionProblem>)
      if (problem.cacheType == DataType::I32 || problem.cacheType > DataType::F8)
        return false;
    return problem.heads % problem.kvHeads == 0;
  } else if constexpr (std::is_same_v<Problem, MatmulProblem>) {
    return isSound(problem.encoding(), problem.sizeK);
  } else if constexpr (std::is_same_v<Problem, GroupedMatmulProblem>) {
    return isSound(problem.encoding(), problem.sizeK) &&
           (!problem.encoding().isGrouped() || problem.columns % kStripRows == 0);
  } else if constexpr (requires { problem.shape; }) {
    DeltaRuleShape &shape = problem.shape;
    shape.maxRows = limits.rows;
    shape.maxSequences = limits.sequences;
    return std::is_same_v<Problem, DeltaRuleProblem> ? shape.valueHeads % shape.keyHeads == 0
                                                     : shape.valueHeads == shape.keyHeads;
  } else if constexpr (requires { problem.problem; }) {
    if constexpr (std::is_same_v<Problem, Transposed<MatmulProblem>>)
      if (problem.problem.norm != NormKind::None)
        return false;
    return complete(problem.problem, limits) && !isQuantized(problem.problem.weightType);
  } else if constexpr (std::is_same_v<Problem, AdamWProblem>) {
    return problem.type == DataType::F32 || problem.type == DataType::BF16;
  } else if constexpr (std::is_same_v<Problem, CollectiveProblem>) {
    const int64_t width = problem.wholeWidth();
    return width <= kElements.most / problem.maxRows &&
           std::ranges::all_of(std::array{problem.scatterRun, problem.gatherRun}, [&](int64_t run) {
             return run == 0 || width % (run * problem.ranks) == 0;
           });
  } else {
    return true;
  }
}

} // namespace

std::string writeProblem(KernelProblem problem) {
  std::string text(kKinds[problem.index()]);
  const auto write = [&]<typename Problem>(Problem &given) {
    std::map<std::string_view, std::string> defaults;
    Problem empty;
    visitFields(empty, [&](std::string_view name, const auto &value, Range = {}) {
      defaults[name] = spell(value);
    });
    visitFields(given, [&](std::string_view name, const auto &value, Range = {}) {
      if (spell(value) != defaults[name])
        text += fmt::format(" {}={}", name, spell(value));
    });
  };
  std::visit(write, problem);
  return text;
}

std::optional<KernelProblem> readProblem(std::string_view text, const SymbolValues &limits,
                                         std::string &fault) {
  const auto takeUpTo = [](std::string_view &rest, char separator) {
    const std::string_view first = rest.substr(0, rest.find(separator));
    rest.remove_prefix(std::min(first.size() + 1, rest.size()));
    return first;
  };
  const std::string_view kind = takeUpTo(text, ' ');
  std::map<std::string_view, std::string_view> given;
  while (!text.empty()) {
    std::string_view field = takeUpTo(text, ' ');
    const std::string_view name = takeUpTo(field, '=');
    given[name] = field;
  }
  std::optional<KernelProblem> problem = emptyProblem(kind);
  fault = problem ? "" : fmt::format("no kernel solves a problem of the kind '{:.40}'", kind);

  const auto readField = [&]<typename Value>(std::string_view name, Value &value,
                                             Range range = {}) {
    const auto found = given.extract(name);
    bool isSound = !found || parse(found.mapped(), value);
    if constexpr (std::is_integral_v<Value>)
      isSound = isSound && value >= range.least && value <= range.most;
    if (!isSound)
      fault = fmt::format("no {} kernel takes {}={:.40}", kind, name, found ? found.mapped() : "0");
  };
  const auto read = [&](auto &each) {
    visitFields(each, readField);
    if (fault.empty() && !given.empty())
      fault = fmt::format("no {} kernel knows '{:.40}'", kind, given.begin()->first);
    if (fault.empty() && !complete(each, limits))
      fault = fmt::format("the fields of its {} problem contradict each other", kind);
  };
  if (problem)
    std::visit(read, *problem);
  return fault.empty() ? problem : std::nullopt;
}

} // namespace llmc
