#include "compiler/Transforms/Placement/Rewriting.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Transforms/Placement/OptimizerWork.h"
#include "compiler/Transforms/Placement/Streams.h"

#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace llmc::placement {
using transformer::WeightArray;
namespace {

static_assert(static_cast<int>(transformer::When::UpdatePending) ==
              static_cast<int>(When::UpdatePending));

class Rewriter {
public:
  Rewriter(ModuleOp module, Statement statement, const Plan &plan)
      : module_(module), symbols_(module), statement_(std::move(statement)), plan_(plan),
        builder_(module.getLoc(), module.getContext()) {}

  void run(Use use) {
    const bool defersUpdate = llvm::any_of(
        plan_.packs, [](const Pack &pack) { return pack.learns() && pack.tier != Tier::Device; });
    auto update = symbols_.lookup<exec::ProgramOp>(kUpdate);
    if (defersUpdate)
      optimizer_.emplace(symbols_, update, statement_, plan_);
    double seconds = 0;
    for (auto [index, program] : llvm::enumerate(statement_.programs)) {
      const Streams streams = scheduleProgram(statement_.problem, plan_, index);
      if (index == 0)
        seconds = predictSeconds(statement_.problem, plan_, streams);
      write(streams, program, /*sumsSquares=*/defersUpdate && index == 0);
    }
    if (defersUpdate) {
      builder_.setInsertionPointAfter(update);
      auto settle = cast<exec::ProgramOp>(builder_.cloneWithoutRegions(*update));
      settle.setSymName(kSettle);
      settle.getRegion().emplaceBlock();
      write(scheduleSettling(plan_), settle, /*sumsSquares=*/false);
      optimizer_->finishUpdate();
    }
    declareOffloaded();
    addSummary(use, seconds);
    eraseWhatIsUnused(defersUpdate ? update : nullptr);
  }

private:
  bool isOffloaded(int32_t tensor) const { return plan_.packOf(tensor).tier != Tier::Device; }

  void write(const Streams &streams, exec::ProgramOp program, bool sumsSquares) {
    const auto dispatches = llvm::to_vector(program.getOps<exec::DispatchOp>());
    builder_.setLoc(program.getLoc());
    builder_.setInsertionPointToStart(program.getBody());
    if (sumsSquares)
      optimizer_->startSum(builder_);
    chunks_.assign(streams.stays.size(), Value());
    // Each step goes just before the next of the program's own dispatches.
    size_t next = 0;
    for (const Step &step : streams.steps) {
      if (next < dispatches.size())
        builder_.setInsertionPoint(dispatches[next]);
      else
        builder_.setInsertionPointToEnd(program.getBody());
      const SmallVector<Value> buffers = llvm::map_to_vector(
          step.operands, [&](const Operand &operand) { return bufferOf(operand, streams); });
      if (step.kind == Step::Kind::Work)
        redirect(dispatches[next++], buffers);
      else
        write(step, buffers);
    }
  }

  /// Null for an operand that stays as it is.
  Value bufferOf(const Operand &operand, const Streams &streams) {
    if (operand.stay == Operand::kOnDevice)
      return {};
    if (operand.stay == Operand::kInStore)
      return exec::StoreOp::create(builder_, operand.offset);
    const Stay &stay = streams.stays[operand.stay];
    Value &chunk = chunks_[operand.stay];
    if (!chunk)
      chunk = exec::ChunkOp::create(builder_, stay.bytes, stay.offset);
    if (operand.offset == stay.offset)
      return chunk;
    return exec::ViewOp::create(builder_, chunk, operand.offset - stay.offset);
  }

  /// `buffers` has one entry for each operand that is model data.
  void redirect(exec::DispatchOp dispatch, ArrayRef<Value> buffers) const {
    for (OpOperand &operand : dispatch->getOpOperands())
      if (statement_.tensorOf(operand.get()))
        if (const Value placed = buffers.consume_front())
          operand.set(placed);
  }

  void write(const Step &step, SmallVector<Value> buffers) {
    const auto when = static_cast<transformer::When>(step.when);
    switch (step.kind) {
    case Step::Kind::SquareSum:
      optimizer_->addSquares(builder_, step.index, buffers.front());
      break;
    case Step::Kind::AdamW:
      optimizer_->addAdamW(builder_, std::move(buffers), plan_.packs[step.index].type,
                           step.operands[kMaster].bytes / sizeof(float), step.stream, when);
      break;
    case Step::Kind::Copy:
      exec::CopyOp::create(builder_, buffers[0], buffers[1], step.operands[0].bytes, step.stream,
                           when);
      break;
    case Step::Kind::Clear:
      exec::ClearOp::create(builder_, buffers[0], step.operands[0].bytes, step.stream, when);
      break;
    case Step::Kind::Record:
      exec::RecordOp::create(builder_, step.index, step.stream);
      break;
    case Step::Kind::Wait:
      exec::WaitOp::create(builder_, step.index, step.stream);
      break;
    case Step::Kind::Work:
      break;
    }
  }

  void declareOffloaded() {
    constexpr std::pair<Array, WeightArray> kStates[] = {
        {kMaster, WeightArray::Master},
        {kGradient, WeightArray::Gradient},
        {kFirstMoment, WeightArray::FirstMoment},
        {kSecondMoment, WeightArray::SecondMoment}};
    builder_.setInsertionPointToStart(statement_.programs.front().getBody());
    for (auto [tensor, original] : llvm::enumerate(statement_.weights)) {
      if (!isOffloaded(tensor))
        continue;
      const Pack &pack = plan_.packOf(tensor);
      const int64_t firstElement = plan_.members[tensor].firstElement;
      const auto declare = [&](Value buffer, Array array) {
        exec::OffloadedOp::create(
            builder_, buffer, pack.storeOffsets[array] + firstElement * pack.elementBytes(array));
      };
      const Value weight = builder_.clone(*original)->getResult(0);
      declare(weight, kWeight);
      for (const auto &[array, state] : kStates)
        if (pack.has(array))
          declare(exec::WeightStateOp::create(builder_, state, weight), array);
    }
  }

  void addSummary(Use use, double seconds) {
    SmallVector<int64_t> kept;
    for (const Pack &pack : plan_.packs)
      if (pack.tier == Tier::Both)
        kept.append({pack.storeOffsets[kWeight], pack.poolOffset, pack.bytes(kWeight)});
    builder_.setInsertionPoint(statement_.programs.front());
    exec::OffloadOp::create(builder_, use == Use::Training, plan_.poolBytes, plan_.storeBytes,
                            plan_.chunkBytes, kept, APFloat(seconds));
  }

  /// `update` is null if it has not changed.
  void eraseWhatIsUnused(exec::ProgramOp update) {
    llvm::StringSet<> called;
    for (auto program : module_.getOps<exec::ProgramOp>())
      for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*program.getBody()))) {
        if (auto dispatch = dyn_cast<exec::DispatchOp>(op))
          called.insert(dispatch.getRoutine());
        if (isa<exec::WeightOp, exec::WeightStateOp, exec::StepArrayOp>(op) && op.use_empty() &&
            (llvm::is_contained(statement_.programs, program) || program == update))
          op.erase();
      }
    for (auto routine : llvm::make_early_inc_range(module_.getOps<func::FuncOp>()))
      if (!called.contains(routine.getName()))
        routine.erase();
  }

  ModuleOp module_;
  SymbolTable symbols_;
  Statement statement_;
  const Plan &plan_;
  ImplicitLocOpBuilder builder_;

  std::optional<OptimizerWork> optimizer_; ///< If any tensor that learns is offloaded.
  std::vector<Value> chunks_;              ///< By stay, in the program that is being written.
};

} // namespace

void rewritePrograms(ModuleOp module, Use use, Statement statement, const Plan &plan) {
  Rewriter(module, std::move(statement), plan).run(use);
}

} // namespace llmc::placement
