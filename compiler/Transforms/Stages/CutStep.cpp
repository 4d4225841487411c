#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Sharding.h"
#include "compiler/Transforms/Stages/StagePrograms.h"
#include "runtime/artifact/MemoryPlan.h"
#include "runtime/report/Scope.h"

using namespace mlir;

namespace llmc {
using transformer::Rows;
using transformer::StepArray;
namespace {

bool reads(exec::DispatchOp dispatch, StepArray array) {
  return llvm::any_of(dispatch.getBuffers(), [&](Value buffer) {
    auto given = buffer.getDefiningOp<exec::StepArrayOp>();
    return given && given.getArray() == array;
  });
}

/// A step goes through its parts in order: up the stages, and for a train step down again.
class StepCutter {
public:
  StepCutter(exec::ProgramOp whole, int64_t stages, const SymbolTable &routines)
      : whole_(whole), routines_(routines), stages_(stages), saved_(stages),
        dispatches_(whole.getPhase() == kTrain ? 2 * stages : stages), sent_(dispatches_.size()) {}

  void run() {
    assignParts();
    for (const auto [part, dispatches] : llvm::enumerate(dispatches_))
      for (exec::DispatchOp dispatch : dispatches)
        for (const Value buffer : dispatch.getBuffers())
          if (const auto writer = writtenIn_.find(buffer); writer != writtenIn_.end())
            route(buffer, writer->second, static_cast<int64_t>(part));
    // A stage's two programs exchange values at the same time, so their parcels lie apart.
    std::vector<BlockLayout> parcels(stages_);
    for (int64_t part = 0; part < std::ssize(dispatches_); ++part)
      build(part, parcels[stageOfPart(part)]);
    whole_.erase();
  }

private:
  int64_t backwardPartOf(int64_t stage) const { return 2 * stages_ - 1 - stage; }
  int64_t stageOfPart(int64_t part) const { return std::min(part, backwardPartOf(part)); }

  ValueRange resultsOf(exec::DispatchOp dispatch) const {
    auto routine = routines_.lookup<func::FuncOp>(dispatch.getRoutine());
    return dispatch.getBuffers().take_back(routine.getNumResults());
  }

  /// Whether any stage can do it for itself, as with RoPE's angles or a weight's gather.
  bool isRepeatable(exec::DispatchOp dispatch, const DenseSet<Value> &written) const {
    const ValueRange results = resultsOf(dispatch);
    const auto isAtHand = [&](Value buffer) {
      Operation *source = buffer.getDefiningOp();
      return repeatable_.contains(buffer) ||
             (isa<exec::StepArrayOp>(source) && !written.contains(buffer)) ||
             (isa<exec::WeightOp>(source) && dispatch.getRows() == Rows::One);
    };
    // An embedding is no cheaper for having its table gathered.
    const auto isMatrixOnTokens = [&](Value buffer) {
      auto alloc = buffer.getDefiningOp<exec::AllocOp>();
      return alloc && alloc.getRows() == Rows::One && dispatch.getRows() != Rows::One;
    };
    const ValueRange inputs = dispatch.getBuffers().drop_back(results.size());
    return !results.empty() && llvm::all_of(inputs, isAtHand) &&
           llvm::none_of(inputs, isMatrixOnTokens) && llvm::all_of(results, [](Value each) {
             return isa<exec::AllocOp>(each.getDefiningOp());
           });
  }

  /// What is in no layer stays with the layer before it. The loss begins the way down.
  void assignParts() {
    DenseSet<Value> written;
    int64_t part = 0;
    for (exec::DispatchOp dispatch : whole_.getOps<exec::DispatchOp>()) {
      if (const ScopeParts scope = splitScope(dispatch.getScope().str()); scope.stem == "layers") {
        const int64_t stage = stageOf(whole_, scope.layer.value_or(0));
        part = std::max(part, part < stages_ ? stage : backwardPartOf(stage));
      }
      if (reads(dispatch, StepArray::Targets) || reads(dispatch, StepArray::Settings))
        part = std::max(part, whole_.getPhase() == kTrain ? stages_ : stages_ - 1);
      const bool repeats = isRepeatable(dispatch, written);
      for (const Value result : resultsOf(dispatch)) {
        written.insert(result);
        if (repeats)
          repeatable_[result] = dispatch;
        else if (result.getDefiningOp<exec::AllocOp>())
          writtenIn_[result] = part;
      }
      if (!repeats)
        dispatches_[part].push_back(dispatch);
    }
  }

  /// Brings a value from the part that writes it to one that reads it.
  void route(Value buffer, int64_t from, int64_t to) {
    const auto carry = [&](int64_t first, int64_t last) {
      for (int64_t part = first; part < last; ++part)
        sent_[part].insert(buffer);
    };
    if (from >= stages_ || to < stages_)
      return carry(from, to);
    const int64_t turn = std::max(from, stageOfPart(to));
    carry(from, turn);
    saved_[turn].insert(buffer);
    carry(backwardPartOf(turn), to);
  }

  void addWithRepeats(StageProgram &program, exec::DispatchOp dispatch) const {
    for (const Value buffer : dispatch.getBuffers())
      if (const exec::DispatchOp writer = repeatable_.lookup(buffer);
          writer && writer != dispatch && !program.has(buffer))
        addWithRepeats(program, writer);
    program.append(dispatch);
  }

  template <typename Op>
  void place(StageProgram &program, const SetVector<Value> &buffers, BlockLayout &layout) {
    ImplicitLocOpBuilder builder = program.atEnd();
    for (const Value buffer : buffers) {
      if (program.has(buffer))
        continue;
      auto alloc = buffer.getDefiningOp<exec::AllocOp>();
      program.bind(buffer, Op::create(builder, layout.bytes));
      layout.append(whole_.maxRows(alloc.getRows()) * alloc.getRowBytes());
    }
  }

  template <typename Op>
  static void transfer(StageProgram &program, const SetVector<Value> &buffers) {
    ImplicitLocOpBuilder builder = program.atEnd();
    for (const Value buffer : buffers) {
      auto alloc = buffer.getDefiningOp<exec::AllocOp>();
      Op::create(builder, program.bufferFor(buffer), alloc.getRows(), alloc.getRowBytes());
    }
  }

  void build(int64_t part, BlockLayout &parcels) {
    const int64_t stage = stageOfPart(part);
    StageProgram program(whole_, part < stages_ ? whole_.getPhase() : StringRef(kBackward), stage);
    const SetVector<Value> received = part > 0 ? sent_[part - 1] : SetVector<Value>();
    BlockLayout saved;
    place<exec::SavedOp>(program, saved_[stage], saved);
    place<exec::ParcelOp>(program, received, parcels);
    place<exec::ParcelOp>(program, sent_[part], parcels);
    program.op().setSavedBytes(saved.bytes);
    program.op().setParcelBytes(parcels.bytes);
    transfer<exec::ReceiveOp>(program, received);
    for (const exec::DispatchOp dispatch : dispatches_[part])
      addWithRepeats(program, dispatch);
    transfer<exec::SendOp>(program, sent_[part]);
  }

  exec::ProgramOp whole_;
  const SymbolTable &routines_;
  int64_t stages_;
  std::vector<SetVector<Value>> saved_;                   ///< By stage.
  std::vector<SmallVector<exec::DispatchOp>> dispatches_; ///< By part, but for repeatable ones.
  std::vector<SetVector<Value>> sent_;                    ///< By part.
  DenseMap<Value, exec::DispatchOp> repeatable_;          ///< By its results.
  DenseMap<Value, int64_t> writtenIn_;                    ///< The part, for the other values.
};

} // namespace

void cutStep(exec::ProgramOp whole, int64_t stages, const SymbolTable &routines) {
  StepCutter(whole, stages, routines).run();
}

} // namespace llmc
