#include "compiler/Target/RoutinePlans.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Projection.h"
#include "compiler/Codegen/Codegen.h"
#include "compiler/Target/CudaPrinter.h"
#include "kernels/abi/Step.h"
#include "kernels/problems/CollectivePlans.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

Epilogue::Form formOf(const Projection &projection, ValueRange results,
                      const RoutineView &routine) {
  if (results.size() != 1 || projection.segments.size() != 1 ||
      projection.segments[0].matmuls.size() != 1)
    return Epilogue::Form::General;
  const Value matmul = projection.segments[0].matmuls[0]->getResult(0);
  Value result = results[0];
  while (auto reshape = result.getDefiningOp<ReshapeOp>())
    result = reshape.getInput();
  if (result == matmul)
    return Epilogue::Form::Store;
  auto add = result.getDefiningOp<arith::AddFOp>();
  if (!add || !llvm::is_contained(add->getOperands(), matmul))
    return Epilogue::Form::General;
  const Value residual = add.getLhs() == matmul ? add.getRhs() : add.getLhs();
  const bool alike =
      isa<BlockArgument>(residual) && routine.storageOf(residual) == routine.storageOf(results[0]);
  return alike ? Epilogue::Form::AddResidual : Epilogue::Form::General;
}

Epilogue describeEpilogue(const Projection &projection, ValueRange results,
                          const RoutineView &routine, func::FuncOp code,
                          const Architecture &target) {
  Epilogue epilogue{
      target.isCuda() ? printCudaEpilogue(code) : code.getName().str(),
      static_cast<int>(code->getAttrOfType<DenseI64ArrayAttr>(kOperandsAttribute).size()),
      formOf(projection, results, routine), routine.storageOf(results[0])};
  // A term of the residual stream may be as exact as the model's other matmuls, if it has f32's
  // range.
  auto add = results[0].getDefiningOp<arith::AddFOp>();
  epilogue.takesRoundedSums = routine.modelType == DataType::BF16 && results.size() == 1 && add &&
                              llvm::any_of(add->getOperands(), llvm::IsaPred<BlockArgument>);
  if (auto wide = code->getParentOfType<ModuleOp>().lookupSymbol<func::FuncOp>(
          (code.getName() + kWideSuffix).str()))
    epilogue.wideCode = printWideCudaEpilogue(wide, epilogue.outputType != DataType::F32);
  return epilogue;
}

/// Returns the gain and the shift. `standIn` takes the place of one that the kernel will not read.
std::pair<Value, Value> describeNorm(Operation *norm, Value standIn, MatmulProblem &problem) {
  if (auto rms = dyn_cast_or_null<RmsNormOp>(norm)) {
    problem.norm = NormKind::Rms;
    problem.epsilon = rms.getEps().convertToFloat();
    problem.gainOffset = rms.getUnitOffset() ? 1 : 0;
    return {rms.getGain(), standIn};
  }
  if (auto layer = dyn_cast_or_null<LayerNormOp>(norm)) {
    problem.norm = NormKind::Layer;
    problem.epsilon = layer.getEps().convertToFloat();
    return {layer.getGain(), layer.getShift()};
  }
  return {standIn, standIn};
}

StatedProblem stateProjection(const RoutineView &routine, func::FuncOp code,
                              const Architecture &target) {
  Block &body = func::FuncOp(routine.function).front();
  const ValueRange results = body.getTerminator()->getOperands();
  const Projection projection = *analyseProjection(body);
  Operation *matmul = projection.segments[0].matmuls[0];
  const Value input = projection.input, weight = matmul->getOperand(1);
  const ArrayRef<int64_t> epilogueBuffers =
      code->getAttrOfType<DenseI64ArrayAttr>(kOperandsAttribute);
  const Epilogue epilogue = describeEpilogue(projection, results, routine, code, target);
  const auto state = [&]<typename Problem>(const Problem &problem, ValueRange operands) {
    auto buffers =
        llvm::map_to_vector(operands, [&](Value each) { return routine.bufferOf(each); });
    llvm::append_range(buffers, epilogueBuffers);
    return StatedProblem{isTransposed(matmul) ? KernelProblem(Transposed<Problem>{problem})
                                              : KernelProblem(problem),
                         {buffers.begin(), buffers.end()}};
  };

  const DataType activationType = target.kernelLibrary()->activationType(routine.modelType);
  const Grouping grouping =
      encodingOf(exec::storageOf(routine.function, routine.bufferOf(weight))).grouping;
  const bool roundsInput = grouping.columns > 0 && routine.modelType != DataType::F32;
  if (projection.experts)
    return state(GroupedMatmulProblem{.maxRows = routine.limits.rows,
                                      .experts = tensorType(weight).getDimSize(0),
                                      .chosen = lastSize(projection.experts),
                                      .columns = projection.columns(),
                                      .sizeK = lastSize(input),
                                      .inputPerAssignment = tensorType(input).getRank() == 4,
                                      .weightType = routine.storageOf(weight),
                                      .epilogue = epilogue,
                                      .widenedType = activationType,
                                      .grouping = grouping,
                                      .roundsInput = roundsInput},
                 {input, weight, projection.experts});
  MatmulProblem problem{.maxRows = routine.limits.rows,
                        .columns = projection.columns(),
                        .sizeK = lastSize(input),
                        .inputType = routine.storageOf(input),
                        .weightType = routine.storageOf(weight),
                        .epilogue = epilogue,
                        .widenedType = activationType,
                        .grouping = grouping,
                        .roundsInput = roundsInput};
  problem.needsWideInput =
      roundsInput && problem.weightType == DataType::I8 && !routine.limits.runsInLayers;
  const auto [gain, shift] = describeNorm(projection.norm, weight, problem);
  return state(problem, {input, weight, gain, shift});
}

/// As trainingProblemOf().
KernelProblem problemOf(Operation *op, const RoutineView &routine, SmallVector<int64_t> &buffers) {
  const RoutineLimits &limits = routine.limits;
  const Value input = op->getOperand(0);
  if (isa<SampleOp>(op))
    return SamplingProblem{limits.rows, lastSize(input)};
  if (auto route = dyn_cast<RouteOp>(op))
    return RoutingProblem{limits.rows, lastSize(input), lastSize(route.getExperts()),
                          route.getRenormalize()};
  if (auto attention = dyn_cast<PagedAttentionOp>(op))
    return AttentionProblem{.maxRows = limits.rows,
                            .maxSequences = limits.sequences,
                            .maxContext = limits.context,
                            .pagesPerBatchSlot = ceilDiv(limits.context, kPageSize),
                            .heads = tensorType(input).getDimSize(2),
                            .kvHeads = static_cast<int64_t>(attention.getKvHeads()),
                            .headDim = lastSize(input),
                            .cacheType = routine.storageOf(attention.getKeys()),
                            .scale = attention.getScale().convertToFloat(),
                            .softCap = softCapOf(attention),
                            .window = routine.windowOf(attention.getWindow()),
                            .scores = scoreOptionsOf<AttentionProblem>(attention, routine, buffers),
                            .picked = rowsOf(input.getType()) == Rows::Picks,
                            .widenedType = routine.storageOf(input)};
  if (isa<CachedDeltaRuleOp>(op))
    return DeltaRuleProblem{deltaRuleShapeOf(op, routine)};
  if (auto collective = dyn_cast<CollectiveOp>(op))
    return CollectiveProblem{.kind = static_cast<CollectiveKind>(collective.getKind()),
                             .axes = static_cast<AxisSet>(collective.getAxes()),
                             .ranks = static_cast<int64_t>(collective.getRanks()),
                             .maxRows = limits.rows,
                             .width = tokenWidth(input.getType()),
                             .scatterRun = static_cast<int64_t>(collective.getScatterRun()),
                             .gatherRun = static_cast<int64_t>(collective.getGatherRun()),
                             .type = routine.storageOf(input)};
  if (auto total = dyn_cast<TotalSquaresOp>(op))
    return SquareSumExchange{static_cast<AxisSet>(total.getAxes())};
  return trainingProblemOf(op, routine, buffers);
}

StatedProblem stateTunedOp(const RoutineView &routine) {
  Operation *op = *func::FuncOp(routine.function).getOps<TunedOpInterface>().begin();
  SmallVector<int64_t> buffers = routine.buffersOf(op);
  KernelProblem problem = problemOf(op, routine, buffers);
  return {std::move(problem), std::move(buffers)};
}

} // namespace

int64_t RoutineView::bufferOf(Value value) const {
  if (const auto argument = dyn_cast<BlockArgument>(value))
    return argument.getArgNumber();
  for (OpOperand &use : value.getUses())
    if (isa<func::ReturnOp>(use.getOwner()))
      return value.getParentBlock()->getNumArguments() + use.getOperandNumber();
  return -1;
}

SmallVector<int64_t> RoutineView::buffersOf(Operation *op) const {
  SmallVector<int64_t> buffers;
  for (const ValueRange values : {ValueRange(op->getOperands()), ValueRange(op->getResults())})
    for (const Value value : values)
      buffers.push_back(bufferOf(value));
  return buffers;
}

DataType RoutineView::storageOf(Value value) const {
  return dataTypeOf(exec::storageOf(function, bufferOf(value)));
}

int64_t RoutineView::windowOf(std::optional<uint64_t> window) const {
  return window && std::cmp_less(*window, limits.context) ? *window : 0;
}

DeltaRuleShape deltaRuleShapeOf(Operation *op, const RoutineView &routine) {
  const Value key = op->getOperand(DeltaRuleProblem::kKey);
  const Value value = op->getOperand(DeltaRuleProblem::kValue);
  return {.maxRows = routine.limits.rows,
          .maxSequences = routine.limits.sequences,
          .keyHeads = tensorType(key).getDimSize(kTokenAxes),
          .valueHeads = tensorType(value).getDimSize(kTokenAxes),
          .keyDim = lastSize(key),
          .valueDim = lastSize(value),
          .type = routine.modelType};
}

RoutinePlan planGenerated(func::FuncOp kernel, int64_t buffers, const Architecture &target) {
  const ArrayRef<int64_t> shape = kernel->getAttrOfType<DenseI64ArrayAttr>(kLaunchAttribute);
  Launch launch{.name = kernel.getName().str(),
                .module = kGeneratedModule,
                .threads = static_cast<int32_t>(shape[0]),
                .dependent = target.hasDependentLaunch()};
  launch.grid[0].terms.clear();
  for (size_t part = 1; part < shape.size(); part += 2)
    launch.grid[0].terms.push_back({Symbol::Rows, shape[part], shape[part + 1]});
  for (int64_t buffer = 0; buffer < buffers; ++buffer)
    launch.arguments.push_back(Argument::operand(buffer));
  launch.arguments.push_back(Argument::size(Extent::of(Symbol::Rows)));
  return {{.variants = {{.launches = {launch}}}}};
}

StatedProblem stateProblem(RoutineView routine, func::FuncOp code, const Architecture &target) {
  if (exec::kindOf(routine.function) == FusionKind::Projection)
    return stateProjection(routine, code, target);
  if (code)
    routine.scores = target.isCuda() ? printCudaScores(code) : code.getName().str();
  return stateTunedOp(routine);
}

RoutinePlan planRoutine(const RoutineView &routine, func::FuncOp code, const Architecture &target) {
  func::FuncOp function = routine.function;
  RoutinePlan plan;
  if (exec::kindOf(function) == FusionKind::Generated) {
    plan = planGenerated(code, function.getNumArguments() + function.getNumResults(), target);
  } else {
    const StatedProblem stated = stateProblem(routine, code, target);
    plan = routine.planner->plan(stated.problem, stated.buffers,
                                 function->hasAttr(exec::kHostAttribute) ? Architecture() : target);
  }
  plan.routine.name = function.getName();
  return plan;
}

} // namespace llmc
