#include "compiler/Analysis/Sharding.h"
#include "compiler/Passes.h"

#include <deque>

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_OVERLAPCOLLECTIVES
#include "compiler/Passes.h.inc"

namespace {

constexpr int64_t kReductionStream = 1, kGatherStream = 2;
/// Stream 0 waits for the oldest reduction once two or more are under way with this much between
/// them.
constexpr int64_t kReductionBytes = int64_t{256} << 20;
/// It also waits once this many are. Each holds a buffer, and thousands would splinter the arena.
constexpr size_t kMaxReductions = 64;
/// A weight is gathered while this many before it are in use.
constexpr size_t kGathersAhead = 2;

/// The stored tensors that a weight, or an array beside it, is made of. Null for other buffers.
Attribute weightOf(Value buffer) {
  if (auto state = buffer.getDefiningOp<exec::WeightStateOp>())
    buffer = state.getWeight();
  auto weight = buffer.getDefiningOp<exec::WeightOp>();
  return weight ? weight.getPieces() : Attribute();
}

class Overlapper {
public:
  Overlapper(exec::ProgramOp program, const SymbolTable &routines)
      : program_(program), routines_(routines), builder_(program.getLoc(), program.getContext()) {
    for (exec::RecordOp record : program.getOps<exec::RecordOp>())
      events_ = std::max<int64_t>(events_, record.getEvent() + 1);
    // Placement has its own order for what it moves.
    for (Operation &op : *program.getBody())
      if (isa<exec::CopyOp, exec::ClearOp, exec::OffloadedOp>(op))
        for (const Value buffer : op.getOperands())
          if (const Attribute weight = weightOf(buffer))
            placed_.insert(weight);
  }

  void overlapReductions() {
    std::deque<std::pair<int64_t, int64_t>> underWay; // Events, and bytes.
    int64_t bytes = 0;
    numberOps();
    for (SmallVector<exec::DispatchOp> &chain : findReductions()) {
      builder_.setInsertionPoint(chain.front());
      for (; (underWay.size() > 1 && bytes > kReductionBytes) || underWay.size() >= kMaxReductions;
           underWay.pop_front()) {
        exec::WaitOp::create(builder_, underWay.front().first, 0);
        bytes -= underWay.front().second;
      }
      // The sum goes on to the gradient at once, wherever fusion left that.
      for (const auto [earlier, later] : llvm::zip(chain, llvm::drop_begin(chain))) {
        for (const Value buffer : llvm::reverse(later.getBuffers()))
          hoist(buffer, earlier);
        later->moveAfter(earlier);
        positions_[later] = positions_.lookup(earlier);
      }
      const int64_t size = chain.front().getOperand(0).getDefiningOp<exec::AllocOp>().getRowBytes();
      underWay.emplace_back(fork(chain, kReductionStream), size);
      bytes += size;
    }
    builder_.setInsertionPointToEnd(program_.getBody());
    if (!underWay.empty())
      exec::WaitOp::create(builder_, underWay.back().first, 0);
  }

  void overlapGathers() {
    SmallVector<exec::WaitOp> arrivals;
    numberOps();
    for (exec::DispatchOp gather : llvm::to_vector(program_.getOps<exec::DispatchOp>())) {
      if (!is<transformer::CollectiveOp>(gather) ||
          !gather.getOperand(0).getDefiningOp<exec::WeightOp>())
        continue;
      builder_.setInsertionPoint(gather);
      exec::WaitOp arrival = arrivals.emplace_back(exec::WaitOp::create(builder_, 0, 0));
      positions_[arrival] = positions_.lookup(gather);
      Operation *start = arrivals[arrivals.size() - std::min(arrivals.size(), kGathersAhead + 1)];
      for (const Value buffer : gather.getBuffers())
        hoist(buffer, start);
      gather->moveBefore(start);
      arrival.setEvent(fork(gather, kGatherStream));
    }
  }

private:
  /// Whether the dispatch runs that op alone, and may be moved.
  template <typename Op>
  bool is(exec::DispatchOp dispatch) const {
    const auto isPlain = [&](Value buffer) {
      const Attribute weight = weightOf(buffer);
      return weight ? !placed_.contains(weight) : isa<exec::AllocOp>(buffer.getDefiningOp());
    };
    return dispatch.getStream() == 0 && dispatch.getRows() == transformer::Rows::One &&
           dispatch.getWhen() == transformer::When::Always &&
           llvm::all_of(dispatch.getBuffers(), isPlain) &&
           isa<Op>(routines_.lookup<func::FuncOp>(dispatch.getRoutine()).front().front());
  }

  /// The one dispatch that reads the last buffer of `writer`, or null.
  static exec::DispatchOp readerOf(exec::DispatchOp writer) {
    const auto others = llvm::filter_to_vector(writer.getBuffers().back().getUsers(),
                                               [&](Operation *user) { return user != writer; });
    return others.size() == 1 ? dyn_cast<exec::DispatchOp>(others.front()) : exec::DispatchOp();
  }

  /// Runs of collectives that end by adding to a gradient, of which stream 0 touches none.
  std::vector<SmallVector<exec::DispatchOp>> findReductions() const {
    std::vector<SmallVector<exec::DispatchOp>> chains;
    DenseSet<Operation *> chained;
    for (exec::DispatchOp first : program_.getOps<exec::DispatchOp>()) {
      if (chained.contains(first) || !is<transformer::CollectiveOp>(first) ||
          !first.getOperand(0).getDefiningOp<exec::AllocOp>())
        continue;
      SmallVector<exec::DispatchOp> chain = {first};
      while (chain.back() && is<transformer::CollectiveOp>(chain.back()))
        chain.push_back(readerOf(chain.back()));
      if (!chain.back() || !is<transformer::AccumulateOp>(chain.back()))
        continue;
      for (const exec::DispatchOp link : chain)
        chained.insert(link);
      chains.push_back(std::move(chain));
    }
    DenseSet<Attribute> touched;
    for (auto state : program_.getOps<exec::WeightStateOp>())
      if (llvm::any_of(state->getUsers(), [&](Operation *user) { return !chained.contains(user); }))
        touched.insert(weightOf(state));
    std::erase_if(chains, [&](SmallVector<exec::DispatchOp> &chain) {
      return touched.contains(weightOf(chain.back().getBuffers().back()));
    });
    return chains;
  }

  void numberOps() {
    for (const auto [position, op] : llvm::enumerate(*program_.getBody()))
      positions_[&op] = position;
  }

  /// Makes sure that the buffer is named before `place`.
  void hoist(Value buffer, Operation *place) {
    Operation *name = buffer.getDefiningOp();
    for (const Value operand : name->getOperands())
      hoist(operand, place);
    if (const size_t position = positions_.at(place); position < positions_.at(name)) {
      name->moveBefore(place);
      positions_[name] = position;
    }
  }

  /// Moves neighbouring dispatches to `stream`, behind stream 0's work so far. Returns the event
  /// that marks their end.
  int64_t fork(MutableArrayRef<exec::DispatchOp> dispatches, int64_t stream) {
    builder_.setInsertionPoint(dispatches.front());
    exec::RecordOp::create(builder_, events_, 0);
    exec::WaitOp::create(builder_, events_++, stream);
    for (exec::DispatchOp dispatch : dispatches)
      dispatch.setStream(stream);
    builder_.setInsertionPointAfter(dispatches.back());
    exec::RecordOp::create(builder_, events_, stream);
    return events_++;
  }

  mutable exec::ProgramOp program_;
  const SymbolTable &routines_;
  ImplicitLocOpBuilder builder_;
  int64_t events_ = 0;
  DenseSet<Attribute> placed_;
  /// An op that moves takes its new neighbour's position. MLIR's own order is of no use here, as it
  /// numbers the whole block again after each move.
  DenseMap<Operation *, size_t> positions_;
};

struct OverlapCollectives : impl::OverlapCollectivesBase<OverlapCollectives> {
  void runOnOperation() override {
    if (meshOf(getOperation()).ranks() == 1)
      return;
    const SymbolTable routines(getOperation());
    for (const exec::ProgramOp program : getOperation().getOps<exec::ProgramOp>()) {
      Overlapper overlapper(program, routines);
      overlapper.overlapReductions();
      overlapper.overlapGathers();
    }
  }
};

} // namespace
} // namespace llmc
