#include "compiler/Analysis/Model.h"
#include "compiler/Passes.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_INLINECALLS
#include "compiler/Passes.h.inc"

namespace {

/// Nested calls multiply, so a short file could otherwise ask for any number of ops.
constexpr size_t kMaxOpsInFunction = 100'000;
constexpr size_t kMaxCopiedOps = 1'000'000;
/// Flattening recurses on calls.
constexpr size_t kMaxCallDepth = 256;

class Inliner {
public:
  explicit Inliner(ModuleOp module) : symbols_(module) {}

  LogicalResult flatten(func::FuncOp function) {
    if (sizes_.contains(function))
      return success();
    if (!function.getBody().hasOneBlock())
      return function.emitOpError() << "needs a body of one block";
    open_.insert(function);
    const auto calls = llvm::to_vector(function.getOps<func::CallOp>());
    size_t size = llvm::range_size(function.front().without_terminator()) - calls.size();
    for (func::CallOp call : calls) {
      auto callee = symbols_.lookup<func::FuncOp>(call.getCallee());
      if (open_.contains(callee))
        return call.emitOpError() << "calls " << call.getCalleeAttr() << " recursively";
      if (open_.size() > kMaxCallDepth)
        return call.emitOpError() << "nests calls deeper than the limit of " << kMaxCallDepth;
      if (failed(flatten(callee)))
        return failure();
      size += sizes_.at(callee);
      if (size > kMaxOpsInFunction)
        break;
      copied_ += sizes_.at(callee);
      if (copied_ > kMaxCopiedOps)
        return call.emitOpError() << "takes the model's calls past the limit of " << kMaxCopiedOps
                                  << " ops";
      replace(call, callee.front());
    }
    if (size > kMaxOpsInFunction)
      return function.emitOpError() << "grows past the limit of " << kMaxOpsInFunction << " ops";
    sizes_[function] = size;
    open_.erase(function);
    return success();
  }

private:
  static void replace(func::CallOp call, Block &body) {
    IRMapping values;
    values.map(body.getArguments(), call.getOperands());
    OpBuilder builder(call);
    const Attribute scope = call->getAttr(transformer::kScopeAttribute);
    for (Operation &op : body.without_terminator()) {
      Operation *copy = builder.clone(op, values);
      if (scope && !copy->hasAttr(transformer::kScopeAttribute))
        copy->setAttr(transformer::kScopeAttribute, scope);
    }
    for (auto [result, returned] :
         llvm::zip(call.getResults(), body.getTerminator()->getOperands()))
      result.replaceAllUsesWith(values.lookup(returned));
    call.erase();
  }

  SymbolTable symbols_;
  DenseSet<Operation *> open_;
  DenseMap<Operation *, size_t> sizes_; ///< Of the functions that are flat, without their returns.
  size_t copied_ = 0;
};

struct InlineCalls : impl::InlineCallsBase<InlineCalls> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    Inliner inliner(module);
    for (auto function : module.getOps<func::FuncOp>()) {
      if (failed(inliner.flatten(function)))
        return signalPassFailure();
      eraseDeadOps(function.front());
    }

    auto forward = module.lookupSymbol<func::FuncOp>(transformer::kForward);
    if (!forward)
      return;
    const SymbolTable symbols(module);
    SetVector<Operation *> applied;
    applied.insert(forward);
    for (size_t next = 0; next < applied.size(); ++next)
      for (auto layer : cast<func::FuncOp>(applied[next]).getOps<transformer::LayerOp>())
        applied.insert(symbols.lookup(layer.getCallee()));
    // From here on, a private function is a layer's and a public one is a step's.
    for (auto function : llvm::to_vector(module.getOps<func::FuncOp>())) {
      if (function == forward)
        function.setPublic();
      else if (applied.contains(function))
        function.setPrivate();
      else
        function.erase();
    }
  }
};

} // namespace
} // namespace llmc
