#include "compiler/Transforms/Placement/Statement.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Cost/Counts/Work.h"

using namespace mlir;

namespace llmc::placement {
namespace {

Tensor describe(exec::WeightOp weight) {
  const auto layout = cast<RankedTensorType>(weight.getLayout());
  const DataType type = dataTypeOf(layout.getElementType());
  const int64_t bytes = matrixBytes(encodingOf(layout.getElementType()), layout.getDimSize(0),
                                    layout.getDimSize(1), weight.getShards());
  return {type, bytes / byteSize(type), static_cast<WeightRole>(weight.getRole())};
}

/// In the program's largest step, with every sequence at its greatest length.
double secondsOf(const RoutineCost &cost, int64_t rows, exec::ProgramOp program,
                 const Roofline &achieved) {
  const int64_t context = program.getContextBuckets()->back();
  const bool decodes = program.getSymName() == kDecode;
  const double seen = decodes ? visiblePositions(1, context, cost.window)
                              : static_cast<double>(causalPairs(context, cost.window)) / context;
  const double cacheBytes = decodes ? rows * seen * cost.bytesPerPosition : 0;
  return achieved.seconds(rows * (cost.flopsPerRow + seen * cost.flopsPerPair),
                          cost.bytes(rows, decodes ? rows : 1) + cacheBytes);
}

} // namespace

Statement::Statement(ModuleOp module, Use use, const Roofline &achieved) {
  const SymbolTable symbols(module);
  const std::vector<StringRef> names = use == Use::Training
                                           ? std::vector<StringRef>{kTrain, kEvaluate, kUpdate}
                                           : std::vector<StringRef>{kDecode, kPrefill, kScore};
  DenseMap<StringRef, RoutineCost> costs;
  for (const StringRef name : names) {
    auto program = symbols.lookup<exec::ProgramOp>(name);
    if (!program)
      continue;
    for (exec::WeightOp weight : program.getOps<exec::WeightOp>())
      if (tensors_.try_emplace(weight->getAttrDictionary(), weights.size()).second) {
        weights.push_back(weight);
        problem.tensors.push_back(describe(weight));
      }
    if (name == kUpdate)
      continue;
    programs.push_back(program);
    std::vector<Work> &works = problem.programs.emplace_back();
    for (exec::DispatchOp dispatch : program.getOps<exec::DispatchOp>()) {
      const auto [cost, isNew] = costs.try_emplace(dispatch.getRoutine());
      if (isNew)
        cost->second = routineCost(symbols.lookup<func::FuncOp>(dispatch.getRoutine()));
      Work &work = works.emplace_back();
      work.seconds =
          secondsOf(cost->second, program.maxRows(dispatch.getRows()), program, achieved);
      for (const Value buffer : dispatch.getBuffers())
        if (const std::optional<int32_t> tensor = tensorOf(buffer))
          work.accesses.push_back({*tensor, isa<exec::WeightStateOp>(buffer.getDefiningOp())});
    }
  }
}

std::optional<int32_t> Statement::tensorOf(Value buffer) const {
  if (auto state = buffer.getDefiningOp<exec::WeightStateOp>())
    buffer = state.getWeight();
  if (auto weight = buffer.getDefiningOp<exec::WeightOp>())
    return tensors_.at(weight->getAttrDictionary());
  return std::nullopt;
}

} // namespace llmc::placement
