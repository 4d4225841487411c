// Each training problem is one call of a prebuilt kernel. The arguments follow the structs of
// kernels/cpu/TrainingArguments.h, field by field.
#include "kernels/cpu/TrainingArguments.h"
#include "kernels/cpu/plan/CpuCall.h"
#include "kernels/problems/TrainingKernelLibrary.h"
#include "kernels/shared/DeltaRuleGradient.h"

namespace llmc {
namespace {

/// Each chunk of rows reads the head again, so chunks are as large as their logits may be.
int64_t lossChunkRows(const HeadLossProblem &problem) {
  constexpr int64_t kMaxLogitBytes = int64_t{56} << 20;
  const int64_t fitting = kMaxLogitBytes / (problem.vocabulary * byteSize(DataType::F32));
  return std::clamp<int64_t>(fitting, 1, std::min(problem.maxRows, cpu::kMaxLossChunkRows));
}

CpuCall &addShape(CpuCall &call, const PackedAttentionProblem &problem) {
  call.size(Symbol::Rows)
      .size(Symbol::Sequences)
      .integers({problem.heads, problem.kvHeads, problem.headDim, problem.window})
      .real(problem.scale)
      .real(problem.softCap)
      .scores(problem);
  call.operandIf(problem.dropout > 0, PackedAttentionProblem::kSeeds);
  return call.real(problem.dropout);
}

class CpuTrainingKernelLibrary final : public TrainingKernelLibrary {
public:
  RoutinePlan planTransposed(const MatmulProblem &problem) const override {
    assert(problem.inputType == DataType::F32 && problem.norm == NormKind::None);
    return CpuCall(cpu::kTransposedMatmulKernel)
        .operands(MatmulProblem::kInput, MatmulProblem::kGain)
        .size(Symbol::Rows)
        .integers({problem.columns, problem.sizeK})
        .type(problem.weightType)
        .epilogue(problem.epilogue, formOf(problem.epilogue), MatmulProblem::kFirstEpilogueOperand)
        .plan<cpu::TransposedMatmulArguments>();
  }

  RoutinePlan planTransposed(const GroupedMatmulProblem &problem) const override {
    return CpuCall(cpu::kGroupedTransposedMatmulKernel)
        .operands(0, GroupedMatmulProblem::kFirstEpilogueOperand)
        .scratch<int32_t>(
            cpu::assignmentOrderSize(problem.maxRows * problem.chosen, problem.experts))
        .size(Symbol::Rows)
        .integers({problem.experts, problem.chosen, problem.columns, problem.sizeK, 1})
        .encoding(problem)
        .epilogue(problem.epilogue, cpu::EpilogueArguments::kCall,
                  GroupedMatmulProblem::kFirstEpilogueOperand)
        .plan<cpu::GroupedMatmulArguments>();
  }

  RoutinePlan plan(const OuterProductProblem &problem) const override {
    return CpuCall(cpu::kOuterProductKernel)
        .operands(0, OuterProductProblem::kOutput + 1)
        .size(Symbol::Rows)
        .integers({problem.columns, problem.sizeK, problem.accumulate ? 1 : 0})
        .plan<cpu::OuterProductArguments>();
  }

  RoutinePlan plan(const GroupedOuterProductProblem &problem) const override {
    return CpuCall(cpu::kGroupedOuterProductKernel)
        .operands(0, GroupedOuterProductProblem::kOutput + 1)
        .scratch<int32_t>(
            cpu::assignmentOrderSize(problem.maxRows * problem.chosen, problem.experts))
        .size(Symbol::Rows)
        .integers({problem.experts, problem.chosen, problem.columns, problem.sizeK})
        .integers({problem.inputPerAssignment ? 1 : problem.chosen, problem.accumulate ? 1 : 0})
        .plan<cpu::GroupedOuterProductArguments>();
  }

  RoutinePlan plan(const ColumnSumProblem &problem) const override {
    return CpuCall(cpu::kColumnSumKernel)
        .operands(0, ColumnSumProblem::kOutput + 1)
        .size(Symbol::Rows)
        .integers({problem.width})
        .type(problem.inputType)
        .integers({problem.accumulate ? 1 : 0})
        .plan<cpu::ColumnSumArguments>();
  }

  RoutinePlan plan(const ScatterProblem &problem) const override {
    return CpuCall(cpu::kScatterKernel)
        .operands(0, ScatterProblem::kOutput + 1)
        .size(Symbol::Rows, problem.idsPerRow)
        .integers({problem.tableRows, problem.width, problem.accumulate ? 1 : 0})
        .plan<cpu::ScatterArguments>();
  }

  RoutinePlan plan(const PackedAttentionProblem &problem) const override {
    assert(problem.headDim <= kMaxHeadDim && problem.heads % problem.kvHeads == 0);
    if (problem.backward) {
      CpuCall call(cpu::kAttentionGradientKernel);
      call.operands(0, PackedAttentionProblem::kValueGradient + 1)
          .scratch<float>((cpu::kMaxKeyShares - 1) * problem.maxRows * problem.heads *
                          problem.headDim);
      return addShape(call, problem).plan<cpu::AttentionGradientArguments>();
    }
    CpuCall call(cpu::kPackedAttentionKernel);
    call.operands(0, PackedAttentionProblem::kLogSumExp + 1)
        .scratch<cpu::QueryRun>(
            cpu::mostQueryRuns(problem.maxRows, problem.heads / problem.kvHeads));
    return addShape(call, problem).plan<cpu::PackedAttentionArguments>();
  }

  RoutinePlan plan(const PackedDeltaRuleProblem &problem) const override {
    constexpr int64_t kOutput = PackedDeltaRuleProblem::kOutput,
                      kInputs = DeltaRuleProblem::kStarts;
    const DeltaRuleShape &shape = problem.shape;
    if (!problem.backward)
      return CpuCall(cpu::kDeltaRuleKernel)
          .operands(0, kOutput)
          .integers({0, 0, 0})
          .operands(kOutput, kOutput + 1)
          .sizes(shape)
          .plan<cpu::DeltaRuleArguments>();
    return CpuCall(cpu::kDeltaRuleGradientKernel)
        .operands(0, PackedDeltaRuleProblem::kFirstGradient + kInputs)
        .scratch<float>(shape.valueHeads * delta::chunksBefore(shape.maxRows, shape.maxSequences) *
                        shape.keyDim * std::min<int64_t>(shape.valueDim, cpu::kDeltaTiling.strip))
        .sizes(shape)
        .plan<cpu::DeltaRuleGradientArguments>();
  }

  RoutinePlan plan(const HeadLossProblem &problem) const override {
    const int64_t chunkRows = lossChunkRows(problem);
    CpuCall call(cpu::kHeadLossKernel);
    call.operands(0, HeadLossProblem::kLogprobs + 1);
    call.operandIf(problem.inputGradient, HeadLossProblem::kInputGradient);
    call.operandIf(problem.weightGradient, HeadLossProblem::kWeightGradient);
    return call.scratch<int32_t>(problem.maxRows)
        .scratch<float>(chunkRows * problem.vocabulary)
        .scratch<float>(chunkRows * problem.sizeK)
        .size(Symbol::Rows)
        .integers({chunkRows, problem.vocabulary, problem.sizeK, problem.accumulate})
        .type(problem.type)
        .real(problem.softCap)
        .plan<cpu::HeadLossArguments>();
  }

  RoutinePlan plan(const SquareSumProblem &problem) const override {
    return CpuCall(cpu::kSquareSumKernel)
        .operands(0, SquareSumProblem::kSettings + 1)
        .scratch<double>(cpu::kMaxSquareSumParts)
        .integers({problem.elements, problem.copies})
        .plan<cpu::SquareSumArguments>();
  }

  RoutinePlan plan(const AdamWProblem &problem) const override {
    assert(problem.type == DataType::F32 || problem.type == DataType::BF16);
    return CpuCall(cpu::kAdamWKernel)
        .operands(0, AdamWProblem::kSettings + 1)
        .integers({problem.elements})
        .type(problem.type)
        .plan<cpu::AdamWArguments>();
  }
};

} // namespace

std::unique_ptr<TrainingKernelLibrary> makeCpuTrainingKernelLibrary() {
  return std::make_unique<CpuTrainingKernelLibrary>();
}

} // namespace llmc
