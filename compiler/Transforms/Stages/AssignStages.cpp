#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Sharding.h"
#include "compiler/Cost/Counts/ModelSize.h"
#include "compiler/Passes.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_ASSIGNSTAGES
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

/// The start of each of `parts` runs of `work`, none empty, whose sums have the least sum of
/// squares. That keeps the largest low, and unlike the largest alone it also evens out the rest.
std::vector<size_t> evenRuns(ArrayRef<double> work, size_t parts) {
  struct Choice {
    double squares = std::numeric_limits<double>::infinity();
    size_t start = 0; ///< Of the last run.
  };
  // By the number of runs, and then by where they end.
  std::vector best(parts + 1, std::vector<Choice>(work.size() + 1));
  best[0][0].squares = 0;
  for (size_t runs = 1; runs <= parts; ++runs)
    for (size_t end = runs; end + parts - runs <= work.size(); ++end) {
      double sum = 0;
      for (size_t start = end; start-- > runs - 1;) {
        sum += work[start];
        if (const double squares = best[runs - 1][start].squares + sum * sum;
            squares < best[runs][end].squares)
          best[runs][end] = {squares, start};
      }
    }
  std::vector<size_t> starts(parts);
  for (size_t end = work.size(); parts > 0; --parts)
    end = starts[parts - 1] = best[parts][end].start;
  return starts;
}

struct AssignStages : impl::AssignStagesBase<AssignStages> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    const int64_t stages = meshOf(module).stages();
    if (stages == 1)
      return;
    const SymbolTable functions(module);
    // What lies outside the layers goes with the layer before it, or else with the first.
    std::vector<int64_t> numbers;
    std::vector<double> work(1);
    for (Operation &op : functions.lookup<func::FuncOp>(kForward).getOps()) {
      TokenCost cost;
      if (auto layer = dyn_cast<LayerOp>(op)) {
        const int64_t number = layer.getNumber();
        if (!numbers.empty() && number < numbers.back()) {
          layer.emitOpError() << number << " follows layer " << numbers.back()
                              << ", but stages need the layers in ascending order";
          return signalPassFailure();
        }
        if (numbers.empty() || number > numbers.back())
          numbers.push_back(number);
        work.resize(numbers.size());
        cost = stepCost(functions.lookup<func::FuncOp>(layer.getCallee()));
      } else if (auto costed = dyn_cast<CostOpInterface>(op)) {
        cost = costed.getTokenCost();
      }
      work.back() += static_cast<double>(cost.matrixFlops) +
                     static_cast<double>(cost.flopsPerVisibleToken) * static_cast<double>(context);
    }
    if (std::ssize(numbers) < stages) {
      emitError(UnknownLoc::get(&getContext()))
          << stages << " stages cannot share " << numbers.size() << " layers; each needs one";
      return signalPassFailure();
    }
    const auto firsts =
        llvm::map_to_vector(evenRuns(work, stages), [&](size_t start) { return numbers[start]; });
    module->setAttr(kFirstLayers, DenseI64ArrayAttr::get(&getContext(), firsts));
  }
};

} // namespace
} // namespace llmc
