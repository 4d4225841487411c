// Each problem is one call of a prebuilt kernel, which picks its method from the sizes it is given.
// The arguments follow the structs of kernels/cpu/Arguments.h, field by field.
#include "kernels/cpu/plan/CpuCall.h"

namespace llmc {
namespace {

cpu::NormArguments::Kind kindOf(NormKind norm) {
  if (norm == NormKind::None)
    return cpu::NormArguments::kNone;
  return norm == NormKind::Rms ? cpu::NormArguments::kRms : cpu::NormArguments::kLayer;
}

class CpuKernelLibrary final : public KernelLibrary {
public:
  DataType activationType(DataType /*modelType*/) const override { return DataType::F32; }
  bool takesK(int64_t /*sizeK*/) const override { return true; }

  RoutinePlan plan(const MatmulProblem &problem) const override {
    assert(problem.inputType == DataType::F32);
    return CpuCall(cpu::kMatmulKernel)
        .operands(MatmulProblem::kInput, MatmulProblem::kGain)
        .scratch<float>(problem.norm == NormKind::None || problem.encoding().isGrouped()
                            ? 0
                            : problem.maxRows * problem.sizeK)
        .size(Symbol::Rows)
        .integers({problem.columns, problem.sizeK})
        .encoding(problem, problem.needsWideInput)
        .integers({kindOf(problem.norm)})
        .operands(MatmulProblem::kGain, MatmulProblem::kFirstEpilogueOperand)
        .real(problem.epsilon)
        .real(problem.gainOffset)
        .epilogue(problem.epilogue, formOf(problem.epilogue), MatmulProblem::kFirstEpilogueOperand)
        .plan<cpu::MatmulArguments>();
  }

  RoutinePlan plan(const GroupedMatmulProblem &problem) const override {
    return CpuCall(cpu::kGroupedMatmulKernel)
        .operands(0, GroupedMatmulProblem::kFirstEpilogueOperand)
        .scratch<int32_t>(
            cpu::assignmentOrderSize(problem.maxRows * problem.chosen, problem.experts))
        .size(Symbol::Rows)
        .integers({problem.experts, problem.chosen, problem.columns, problem.sizeK})
        .integers({problem.inputPerAssignment ? 1 : problem.chosen})
        .encoding(problem)
        .epilogue(problem.epilogue, cpu::EpilogueArguments::kCall,
                  GroupedMatmulProblem::kFirstEpilogueOperand)
        .plan<cpu::GroupedMatmulArguments>();
  }

  RoutinePlan plan(const AttentionProblem &problem) const override {
    assert(problem.headDim <= kMaxHeadDim && problem.heads % problem.kvHeads == 0);
    const int64_t group = problem.heads / problem.kvHeads;
    return CpuCall(cpu::kAttentionKernel)
        .operands(0, AttentionProblem::kOutput + 1)
        .scratch<cpu::QueryRun>(cpu::mostQueryRuns(problem.maxRows, group))
        .scratch<float>(cpu::mostPartials(problem.maxRows, group) * (problem.headDim + 2))
        .size(Symbol::Rows)
        .size(Symbol::Sequences)
        .integers({problem.pagesPerBatchSlot, problem.heads, problem.kvHeads, problem.headDim})
        .type(problem.cacheType)
        .integers({problem.window})
        .real(problem.scale)
        .real(problem.softCap)
        .scores(problem)
        .integers({problem.picked ? 1 : 0})
        .plan<cpu::AttentionArguments>();
  }

  RoutinePlan plan(const DeltaRuleProblem &problem) const override {
    return CpuCall(cpu::kDeltaRuleKernel)
        .operands(0, DeltaRuleProblem::kOutput + 1)
        .sizes(problem.shape)
        .plan<cpu::DeltaRuleArguments>();
  }

  RoutinePlan plan(const SamplingProblem &problem) const override {
    return CpuCall(cpu::kSamplingKernel)
        .operands(0, SamplingProblem::kCandidates + 1)
        .scratch<float>(std::min(problem.maxRows, cpu::kMaxSampledAtOnce) * problem.vocabulary)
        .size(Symbol::Rows)
        .integers({problem.vocabulary})
        .plan<cpu::SamplingArguments>();
  }

  RoutinePlan plan(const RoutingProblem &problem) const override {
    assert(problem.chosen >= 1 && problem.chosen <= problem.experts);
    return CpuCall(cpu::kRoutingKernel)
        .operands(0, RoutingProblem::kExperts + 1)
        .size(Symbol::Rows)
        .integers({problem.experts, problem.chosen, problem.renormalize ? 1 : 0})
        .plan<cpu::RoutingArguments>();
  }
};

} // namespace

std::unique_ptr<KernelLibrary> makeCpuKernelLibrary() {
  return std::make_unique<CpuKernelLibrary>();
}

} // namespace llmc
