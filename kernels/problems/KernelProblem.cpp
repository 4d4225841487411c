#include "kernels/problems/KernelProblem.h"

namespace llmc {

RoutinePlan TargetLibraries::plan(const KernelProblem &problem) const {
  const auto planOne = [this]<typename Problem>(const Problem &each) {
    if constexpr (std::is_same_v<Problem, CollectiveProblem>)
      return collectives(each);
    else if constexpr (std::is_same_v<Problem, SquareSumExchange>)
      return RoutinePlan{planCollective(each)};
    else if constexpr (requires { each.problem; })
      return training.planTransposed(each.problem);
    else if constexpr (requires { serving.plan(each); })
      return serving.plan(each);
    else
      return training.plan(each);
  };
  return std::visit(planOne, problem);
}

bool renumberOperands(Routine &routine, std::span<const int64_t> operands) {
  for (Variant &variant : routine.variants)
    for (Launch &launch : variant.launches)
      for (Argument &argument : launch.arguments) {
        if (argument.kind != Argument::Kind::Operand)
          continue;
        if (argument.value >= std::ssize(operands))
          return false;
        argument.value = operands[argument.value];
      }
  return true;
}

} // namespace llmc
