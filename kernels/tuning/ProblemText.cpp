#include "kernels/tuning/ProblemText.h"

#include "kernels/abi/Step.h"

#include <fmt/core.h>

#include <charconv>

namespace llmc {
namespace {

constexpr std::string_view kKinds[] = {"product", "grouped_product", "attention"};
constexpr int64_t kMostOfAnySize = 1 << 24;

using Names = std::vector<std::string_view>;

Names namesOf(bool) { return {"no", "yes"}; }
Names namesOf(NormKind) { return {"none", "rms", "layer"}; }
Names namesOf(Epilogue::Form) { return {"general", "store", "residual"}; }
Names namesOf(DataType) {
  Names names;
  for (int type = 0; type <= static_cast<int>(kLastDataType); ++type)
    names.push_back(nameOf(static_cast<DataType>(type)));
  return names;
}

// Each lists the fields of a problem's text, for both writing and reading.

void visitFields(Epilogue &epilogue, auto &&field) {
  field("epilogue", epilogue.form);
  field("output", epilogue.outputType);
  field("rounded", epilogue.takesRoundedSums);
  bool wide = !epilogue.wideCode.empty();
  field("wide", wide);
  epilogue.wideCode = wide ? "#error Only the presence of this code is known." : "";
}

void visitWeightFields(auto &problem, auto &&field) {
  Encoding encoding = problem.encoding();
  field("weight", encoding);
  problem.weightType = encoding.element;
  problem.grouping = encoding.grouping;
  field("widened", problem.widenedType);
  if (encoding.isGrouped())
    field("rounds_input", problem.roundsInput);
}

void visitFields(MatmulProblem &problem, auto &&field) {
  field("columns", problem.columns);
  field("depth", problem.sizeK);
  visitWeightFields(problem, field);
  field("input", problem.inputType);
  field("norm", problem.norm);
  visitFields(problem.epilogue, field);
}

void visitFields(GroupedMatmulProblem &problem, auto &&field) {
  field("experts", problem.experts);
  field("chosen", problem.chosen);
  field("columns", problem.columns);
  field("depth", problem.sizeK);
  visitWeightFields(problem, field);
  field("per_slot", problem.inputPerAssignment);
  visitFields(problem.epilogue, field);
}

void visitFields(AttentionProblem &problem, auto &&field) {
  field("heads", problem.heads);
  field("kv_heads", problem.kvHeads);
  field("head_dim", problem.headDim);
  field("cache", problem.cacheType);
  if (isQuantized(problem.cacheType))
    field("widened", problem.widenedType);
  field("context", problem.maxContext);
  field("window", problem.window);
}

/// Leaves `value` as it is if the word has no such value.
template <typename Value>
void readValue(std::string_view word, Value &value) {
  if constexpr (std::is_same_v<Value, int64_t>) {
    std::from_chars(word.data(), word.data() + word.size(), value);
    value = std::clamp<int64_t>(value, 0, kMostOfAnySize);
  } else if constexpr (std::is_same_v<Value, Encoding>) {
    value = encodingNamed(word).value_or(value);
  } else {
    const Names names = namesOf(value);
    if (const auto found = std::ranges::find(names, word); found != names.end())
      value = static_cast<Value>(found - names.begin());
  }
}

bool isFloat(DataType type) { return floatTypeNamed(nameOf(type)).has_value(); }

bool hasSoundWeight(const auto &matmul, const KernelLibrary &library) {
  const bool quantized = isQuantized(matmul.weightType);
  return matmul.columns > 0 && matmul.sizeK > 0 && isFloat(matmul.factorType()) &&
         isFloat(matmul.epilogue.outputType) &&
         (matmul.epilogue.wideCode.empty() || matmul.columns % 8 == 0) &&
         isSound(matmul.encoding(), matmul.sizeK) &&
         (quantized ? library.takesQuantizedK(matmul.sizeK) : library.takesK(matmul.sizeK));
}

// Each fills in what the text leaves out, and says whether the library takes the result.

bool complete(MatmulProblem &problem, const KernelLibrary &library) {
  problem.epsilon = 1e-5F;
  return hasSoundWeight(problem, library) &&
         problem.inputType == (problem.norm == NormKind::None
                                   ? library.activationType(problem.factorType())
                                   : DataType::F32);
}

bool complete(GroupedMatmulProblem &problem, const KernelLibrary &library) {
  return hasSoundWeight(problem, library) && problem.chosen > 0 &&
         problem.chosen <= problem.experts &&
         (!problem.encoding().isGrouped() || problem.columns % kStripRows == 0);
}

bool complete(AttentionProblem &problem, const KernelLibrary & /*library*/) {
  problem.pagesPerBatchSlot = ceilDiv(problem.maxContext, kPageSize);
  return isFloat(problem.factorType()) && problem.maxContext > 0 && problem.kvHeads > 0 &&
         problem.heads > 0 && problem.heads % problem.kvHeads == 0 && problem.headDim > 0 &&
         problem.headDim <= kMaxHeadDim;
}

} // namespace

std::string textOf(OpenProblem problem) {
  std::string text(kKinds[problem.index()]);
  const auto write = [&text]<typename Value>(std::string_view name, Value value) {
    if constexpr (std::is_same_v<Value, int64_t>)
      text += fmt::format(" {}={}", name, value);
    else if constexpr (std::is_same_v<Value, Encoding>)
      text += fmt::format(" {}={}", name, nameOf(value));
    else
      text += fmt::format(" {}={}", name, namesOf(value)[static_cast<int>(value)]);
  };
  std::visit([&](auto &each) { visitFields(each, write); }, problem);
  return text;
}

std::optional<OpenProblem> parseProblem(std::string_view text, const KernelLibrary &library) {
  const auto read = [text](std::string_view name, auto &value) {
    const std::string start = fmt::format(" {}=", name);
    if (const size_t at = text.find(start); at != std::string_view::npos) {
      const std::string_view rest = text.substr(at + start.size());
      readValue(rest.substr(0, rest.find(' ')), value);
    }
  };
  for (OpenProblem problem : {OpenProblem(MatmulProblem()), OpenProblem(GroupedMatmulProblem()),
                              OpenProblem(AttentionProblem())}) {
    std::visit([&](auto &each) { visitFields(each, read); }, problem);
    // Whatever was missing, malformed or left over shows in the text written back.
    if (textOf(problem) == text &&
        std::visit([&](auto &each) { return complete(each, library); }, problem))
      return problem;
  }
  return std::nullopt;
}

} // namespace llmc
