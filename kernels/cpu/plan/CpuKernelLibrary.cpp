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

RoutinePlan planMatmul(const MatmulProblem &problem, const cpu::MatmulMethod &method) {
  return CpuCall(cpu::kMatmulKernel)
      .operands(MatmulProblem::kInput, MatmulProblem::kGain)
      .scratch<float>(problem.norm == NormKind::None || problem.encoding().isGrouped()
                          ? 0
                          : problem.maxRows * problem.sizeK)
      .size(Symbol::Rows)
      .integers({problem.columns, problem.sizeK})
      .encoding(problem)
      .integers({method.kind, method.fetchBytes, method.panelBytes})
      .integers({kindOf(problem.norm)})
      .operands(MatmulProblem::kGain, MatmulProblem::kFirstEpilogueOperand)
      .real(problem.epsilon)
      .real(problem.gainOffset)
      .epilogue(problem.epilogue, formOf(problem.epilogue), MatmulProblem::kFirstEpilogueOperand)
      .plan<cpu::MatmulArguments>();
}

struct MethodForRows {
  int64_t lastRow;
  cpu::MatmulMethod method;
};

/// In order of rows. Unless `llmc tune` has measured better, all is left to the kernel.
std::vector<MethodForRows> chooseMethods(const MatmulProblem &problem) {
  using cpu::MatmulMethod;
  constexpr int64_t kKibibyte = 1024, kFewRows = 4;
  const auto pick = [&](const Choice &choice) {
    return choice.firstRow <= problem.maxRows ? problem.tuning.pick(choice) : choice.usual;
  };
  const int64_t fetchBytes =
      pick({.name = "fetch_bytes", .lastRow = kFewRows, .values = {256, 2 * kKibibyte}});
  std::vector<MethodForRows> methods{{kFewRows, {.fetchBytes = fetchBytes}}};
  for (const int64_t last : {2 * kFewRows, 4 * kFewRows, 8 * kFewRows, cpu::kMaxStreamedRows}) {
    const int64_t kind = pick({.name = "method",
                               .firstRow = methods.back().lastRow + 1,
                               .lastRow = last,
                               .values = {MatmulMethod::kStreamed, MatmulMethod::kPacked}});
    methods.push_back({last, {.kind = static_cast<MatmulMethod::Kind>(kind)}});
  }
  const int64_t panelBytes = pick({.name = "panel_bytes",
                                   .firstRow = cpu::kMaxStreamedRows + 1,
                                   .values = {192 * kKibibyte, 384 * kKibibyte, 768 * kKibibyte}});
  methods.push_back({kUnbounded, {.panelBytes = panelBytes}});
  return methods;
}

class CpuKernelLibrary final : public KernelLibrary {
public:
  DataType activationType(DataType /*modelType*/) const override { return DataType::F32; }
  bool takesK(int64_t /*sizeK*/) const override { return true; }

  RoutinePlan plan(const MatmulProblem &problem) const override {
    assert(problem.inputType == DataType::F32);
    if (problem.encoding().isGrouped())
      return planMatmul(problem, {});
    RoutinePlan plan;
    std::vector<Variant> variants;
    for (const auto &[lastRow, method] : chooseMethods(problem)) {
      plan = planMatmul(problem, method);
      const Variant &only = plan.routine.variants[0];
      if (variants.empty() || variants.back().launches != only.launches)
        variants.push_back(only);
      variants.back().maxRows = lastRow;
    }
    plan.routine.variants = std::move(variants);
    return plan;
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
        .scratch<float>(cpu::kMaxPartials * group * (problem.headDim + 2))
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
