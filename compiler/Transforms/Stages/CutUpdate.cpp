#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Sharding.h"
#include "compiler/Transforms/Schedule/Routines.h"
#include "compiler/Transforms/Stages/StagePrograms.h"

#include <set>

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

/// Where the train step has left a weight and its gradient.
struct Holding {
  std::set<int64_t> stages;
  AxisSet partialAxes = 0;
};

exec::WeightOp weightOf(Value state) {
  return state.getDefiningOp<exec::WeightStateOp>().getWeight().getDefiningOp<exec::WeightOp>();
}

/// Null for a dispatch that is about no one weight.
Value stateOf(exec::DispatchOp dispatch) {
  for (const Value buffer : dispatch.getBuffers())
    if (buffer.getDefiningOp<exec::WeightStateOp>())
      return buffer;
  return {};
}

class UpdateCutter {
public:
  explicit UpdateCutter(exec::ProgramOp whole)
      : whole_(whole), module_(whole->getParentOfType<ModuleOp>()), mesh_(meshOf(module_)),
        symbols_(module_), routines_(module_) {
    for (exec::ProgramOp program : module_.getOps<exec::ProgramOp>()) {
      if (program == whole)
        continue;
      for (exec::WeightOp weight : program.getOps<exec::WeightOp>())
        if (weight.getRole() != Role::Frozen)
          holdings_[weight.getPieces()].stages.insert(program.getStage());
      for (exec::WeightStateOp state : program.getOps<exec::WeightStateOp>())
        holdings_[weightOf(state).getPieces()].partialAxes |= state.getPartialAxes();
    }
    for (int64_t stage = 0; stage < mesh_.stages(); ++stage)
      programs_.emplace_back(whole, kUpdate, stage);
  }

  void run() {
    for (exec::DispatchOp dispatch : whole_.getOps<exec::DispatchOp>())
      if (sumsSquares(dispatch))
        sumGradient(stateOf(dispatch), dispatch.getScope());
    for (const exec::DispatchOp dispatch : whole_.getOps<exec::DispatchOp>()) {
      const Value state = stateOf(dispatch);
      for (StageProgram &program : programs_) {
        const int64_t stage = program.op().getStage();
        // The norm counts each gradient once.
        if (!state || (sumsSquares(dispatch) ? stage == *holdingOf(state).stages.begin()
                                             : holdingOf(state).stages.contains(stage)))
          program.append(dispatch);
      }
    }
    whole_.erase();
  }

private:
  bool sumsSquares(exec::DispatchOp dispatch) const {
    return isa<SquareSumOp>(symbols_.lookup<func::FuncOp>(dispatch.getRoutine()).front().front());
  }

  /// The first stage keeps a weight that the step never reads.
  const Holding &holdingOf(Value state) {
    Holding &holding = holdings_[weightOf(state).getPieces()];
    if (holding.stages.empty())
      holding.stages.insert(0);
    return holding;
  }

  /// If several stages have the weight, the others join the sum with zeros.
  void sumGradient(Value gradient, StringRef scope) {
    const auto &[stages, partialAxes] = holdingOf(gradient);
    const bool isShared = stages.size() > 1;
    const AxisSet axes = partialAxes | (isShared ? mesh_.axesNamed(kStageAxis) : 0);
    if (axes == 0)
      return;
    exec::WeightOp weight = weightOf(gradient);
    const int64_t elements =
        cast<ShapedType>(weight.getLayout()).getNumElements() / weight.getShards();
    const StringRef name = cast<exec::PieceAttr>(weight.getPieces()[0]).getTensor();
    func::FuncOp routine =
        routines_.allReduce(whole_.getLoc(), elements, axes,
                            isShared ? "several stages train " + name.str() : "a step's gradients");
    for (StageProgram &program : programs_) {
      ImplicitLocOpBuilder builder = program.atEnd();
      Value buffer;
      if (stages.contains(program.op().getStage())) {
        buffer = program.bufferFor(gradient);
      } else if (isShared) {
        const int64_t bytes = elements * byteSize(DataType::F32);
        buffer = exec::AllocOp::create(builder, Rows::One, bytes, false, IntegerAttr());
        exec::ClearOp::create(builder, buffer, bytes);
      } else {
        continue;
      }
      exec::DispatchOp::create(builder, routine.getName(), ValueRange{buffer, buffer}, Rows::One,
                               /*stream=*/0, /*host=*/false, scope);
    }
  }

  exec::ProgramOp whole_;
  ModuleOp module_;
  Mesh mesh_;
  SymbolTable symbols_;
  RoutineTable routines_;
  DenseMap<Attribute, Holding> holdings_; ///< By the weight's pieces.
  std::vector<StageProgram> programs_;
};

} // namespace

void cutUpdate(exec::ProgramOp whole) { UpdateCutter(whole).run(); }

} // namespace llmc
