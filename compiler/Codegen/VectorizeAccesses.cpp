#include "compiler/Codegen/VectorizeAccesses.h"

#include "compiler/Codegen/Indices.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Iterators.h"

#include <bit>
#include <map>
#include <numeric>

using namespace mlir;

namespace llmc {
namespace {

constexpr int64_t kVectorBytes = 16;

/// An index as a sum of unknowns, each times a constant.
struct Sum {
  std::map<int, int64_t> terms; ///< By the unknown's number.
  int64_t constant = 0;

  /// The greatest divisor of `limit` that divides every term.
  int64_t stepWithin(int64_t limit) const {
    for (const auto &[unknown, factor] : terms)
      limit = std::gcd(limit, factor);
    return limit;
  }
  Sum plus(Sum other) const {
    for (const auto &[unknown, factor] : terms)
      other.terms[unknown] += factor;
    other.constant += constant;
    return other;
  }
  Sum scaled(int64_t multiplier, int64_t divisor = 1) const {
    Sum result{.constant = constant * multiplier / divisor};
    for (const auto &[unknown, factor] : terms)
      result.terms[unknown] = factor * multiplier / divisor;
    return result;
  }
  auto operator<=>(const Sum &) const = default;
};

/// An element of the buffer that an argument of the function points to.
struct Place {
  unsigned pointer;
  Sum index;
  auto operator<=>(const Place &) const = default;
};
using Accesses = std::map<Place, Operation *>;

/// What the blocks around the current one have worked out.
struct Known {
  std::map<std::tuple<Sum, int64_t, bool>, Value> divisions; ///< The flag asks for the remainder.
  DenseMap<Value, Value> casts;
  std::map<Place, Value> loaded;
};

class Vectorizer {
public:
  explicit Vectorizer(func::FuncOp function)
      : builder_(function.getLoc(), function.getContext()), index_(builder_) {}

  void run(Block &block, Known known) {
    Accesses loads, stores;
    for (Operation &op : llvm::make_early_inc_range(block)) {
      builder_.setInsertionPoint(&op);
      if (isa<arith::DivUIOp, arith::RemUIOp>(op)) {
        simplifyDivision(&op, known);
      } else if (isa<arith::IndexCastOp>(op) && op.getResult(0).getType().isIndex()) {
        reuse(&op, known.casts[op.getOperand(0)]);
      } else if (auto load = dyn_cast<LLVM::LoadOp>(op)) {
        if (const auto place = placeOf(load.getAddr()); place && !reuse(&op, known.loaded[*place]))
          loads[*place] = &op;
      } else if (auto store = dyn_cast<LLVM::StoreOp>(op)) {
        if (const auto place = placeOf(store.getAddr()))
          stores[*place] = &op;
      } else {
        for (Region &region : op.getRegions())
          for (Block &nested : region)
            run(nested, known);
      }
    }
    forEachRun(loads, [&](ArrayRef<Operation *> run) { joinLoads(run); });
    forEachRun(stores, [&](ArrayRef<Operation *> run) { joinStores(run); });
  }

private:
  /// Replaces `op` by `earlier` if there is one, and otherwise becomes it.
  static bool reuse(Operation *op, Value &earlier) {
    if (!earlier) {
      earlier = op->getResult(0);
      return false;
    }
    op->getResult(0).replaceAllUsesWith(earlier);
    return true;
  }

  Sum sumOf(Value index) {
    if (const std::optional<int64_t> value = getConstantIntValue(index))
      return {.constant = *value};
    if (auto add = index.getDefiningOp<arith::AddIOp>())
      return sumOf(add.getLhs()).plus(sumOf(add.getRhs()));
    if (auto matmul = index.getDefiningOp<arith::MulIOp>())
      if (const std::optional<int64_t> factor = getConstantIntValue(matmul.getRhs()))
        return sumOf(matmul.getLhs()).scaled(*factor);
    const auto entry = numbers_.try_emplace(index, unknowns_.size());
    if (entry.second)
      unknowns_.push_back(index);
    return {{{entry.first->second, 1}}};
  }

  Value valueOf(const Sum &sum) {
    Value value = index_.constant(0);
    for (const auto &[unknown, factor] : sum.terms)
      value = index_.add(value, index_.times(unknowns_[unknown], factor));
    return index_.add(value, sum.constant);
  }

  /// Neighbours that no multiple of the divisor separates then share one division.
  void simplifyDivision(Operation *op, Known &known) {
    const std::optional<int64_t> divisor = getConstantIntValue(op->getOperand(1));
    if (!divisor || !op->getResult(0).getType().isIndex())
      return;
    const bool remains = isa<arith::RemUIOp>(op);
    const Sum dividend = sumOf(op->getOperand(0));
    const int64_t step = dividend.stepWithin(*divisor);
    const int64_t within = llvm::mod(dividend.constant, step);
    const Sum steps = dividend.plus({.constant = -within}).scaled(1, step);
    Value &shared = known.divisions[{steps, *divisor / step, remains}];
    if (!shared) {
      const Value left = valueOf(steps), right = index_.constant(*divisor / step);
      shared = remains ? builder_.createOrFold<arith::RemUIOp>(left, right)
                       : builder_.createOrFold<arith::DivUIOp>(left, right);
    }
    op->getResult(0).replaceAllUsesWith(remains ? index_.add(index_.times(shared, step), within)
                                                : shared);
  }

  static Value indexIn(LLVM::GEPOp address) {
    const auto cast = address.getDynamicIndices().front().getDefiningOp<arith::IndexCastOp>();
    return cast ? cast->getOperand(0) : Value();
  }

  std::optional<Place> placeOf(Value pointer) {
    auto address = pointer.getDefiningOp<LLVM::GEPOp>();
    const auto buffer = address ? dyn_cast<BlockArgument>(address.getBase()) : BlockArgument();
    if (!buffer || address.getElemType().getIntOrFloatBitWidth() < 16 || !indexIn(address))
      return std::nullopt;
    return Place{buffer.getArgNumber(), sumOf(indexIn(address))};
  }

  static LLVM::GEPOp addressOf(Operation *access) {
    return access->getOperands().back().getDefiningOp<LLVM::GEPOp>();
  }
  static int64_t elementBytes(Operation *access) {
    return addressOf(access).getElemType().getIntOrFloatBitWidth() / 8;
  }

  /// Cuts the accesses into the longest runs whose length is a power of 2 and divides their start.
  static void forEachRun(const Accesses &accesses,
                         function_ref<void(ArrayRef<Operation *>)> visit) {
    for (auto next = accesses.begin(); next != accesses.end();) {
      const auto &[first, access] = *next;
      const int64_t most = std::gcd(first.index.stepWithin(kVectorBytes / elementBytes(access)),
                                    first.index.constant);
      SmallVector<Operation *> run;
      for (auto each = next; each != accesses.end() && std::ssize(run) < most; ++each) {
        if (each->first != Place{first.pointer, first.index.plus({.constant = std::ssize(run)})})
          break;
        run.push_back(each->second);
      }
      run.resize(std::bit_floor(run.size()));
      std::advance(next, run.size());
      visit(run);
    }
  }

  Value position(size_t lane) { return arith::ConstantIntOp::create(builder_, lane, 32); }

  void joinLoads(ArrayRef<Operation *> run) {
    if (run.size() == 1)
      return;
    const auto *earliest = llvm::min_element(
        run, [](Operation *left, Operation *right) { return left->isBeforeInBlock(right); });
    builder_.setInsertionPoint(*earliest);
    LLVM::GEPOp address = addressOf(*earliest);
    const Value start = arith::IndexCastOp::create(
        builder_, builder_.getI64Type(), index_.add(indexIn(address), run.begin() - earliest));
    const Value vector = LLVM::LoadOp::create(
        builder_, VectorType::get(std::ssize(run), address.getElemType()),
        LLVM::GEPOp::create(builder_, address.getType(), address.getElemType(), address.getBase(),
                            start, LLVM::GEPNoWrapFlags::inbounds),
        run.size() * elementBytes(run[0]));
    for (const auto [lane, load] : llvm::enumerate(run))
      load->getResult(0).replaceAllUsesWith(
          LLVM::ExtractElementOp::create(builder_, vector, position(lane)));
  }

  /// Values are rounded as a vector, which takes half the instructions.
  void joinStores(ArrayRef<Operation *> run) {
    Operation *end = run[0]->getBlock()->getTerminator();
    const Type storage = addressOf(run[0]).getElemType();
    if (run.size() == 1 || !isa<FloatType>(storage)) {
      for (Operation *store : run)
        store->moveBefore(end);
      return;
    }
    builder_.setInsertionPoint(end);
    const auto wide = VectorType::get(std::ssize(run), builder_.getF32Type());
    Value vector = LLVM::PoisonOp::create(builder_, wide);
    for (const auto [lane, store] : llvm::enumerate(run)) {
      Value value = store->getOperand(0);
      if (!storage.isF32())
        value = value.getDefiningOp<arith::TruncFOp>().getIn();
      vector = LLVM::InsertElementOp::create(builder_, vector, value, position(lane));
    }
    if (!storage.isF32())
      vector = arith::TruncFOp::create(builder_, wide.cloneWith(std::nullopt, storage), vector);
    LLVM::StoreOp::create(builder_, vector, addressOf(run[0]), run.size() * elementBytes(run[0]));
    for (Operation *store : run)
      store->erase();
  }

  ImplicitLocOpBuilder builder_;
  Indices index_;
  DenseMap<Value, int> numbers_;
  SmallVector<Value> unknowns_;
};

} // namespace

void vectorizeAccesses(func::FuncOp function) {
  Vectorizer(function).run(function.front(), Known());
  function.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (op->getNumResults() > 0 && isOpTriviallyDead(op))
      op->erase();
  });
}

} // namespace llmc
