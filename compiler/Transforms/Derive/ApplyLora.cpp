#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Projection.h"
#include "compiler/Analysis/StoredTensors.h"
#include "compiler/Analysis/Uses.h"
#include "compiler/Passes.h"
#include "dialects/Transformer/Formula.h"
#include "runtime/artifact/SlotFactor.h"

#include <set>

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_APPLYLORA
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

constexpr StringLiteral kAllLinear = "all-linear", kWeightSuffix = ".weight";

bool isHead(Operation *matmul) {
  return matmul->getParentOfType<func::FuncOp>().isPublic() &&
         llvm::any_of(usesUpToMatmuls(matmul->getResult(0)),
                      [](OpOperand *use) { return isa<func::ReturnOp>(use->getOwner()); });
}

bool feedsQueryOrValue(Operation *matmul) {
  return llvm::any_of(usesUpToMatmuls(matmul->getResult(0)), [](OpOperand *use) {
    auto attention = dyn_cast<AttentionOp>(use->getOwner());
    return attention && use != &attention.getKeyMutable();
  });
}

/// A matmul with a stored weight, which PEFT would call a module.
struct Module {
  Operation *matmul;
  WeightOp weight;
  StringRef path; ///< Such as "model.layers.{layer}.self_attn.q_proj".

  StringRef lastPart() const { return path.substr(path.rfind('.') + 1); }
  bool matches(StringRef target) const {
    if (target == kAllLinear)
      return isa<LinearOp>(matmul) && !isHead(matmul);
    return path == target || path.ends_with(("." + target).str());
  }
};

SmallVector<Module> findModules(ModuleOp root, bool ofTraining) {
  SmallVector<Module> modules;
  for (auto function : root.getOps<func::FuncOp>())
    for (Operation &op : function.getOps())
      if (WeightOp weight = storedMatrixOf(&op); weight && isTraining(function) == ofTraining) {
        StringRef path = weight.getName();
        path.consume_back(kWeightSuffix);
        modules.push_back({&op, weight, path});
      }
  return modules;
}

/// By weight op, all those that read one of its stored tensors, itself included.
using Ties = DenseMap<Operation *, SetVector<Operation *>>;

Ties findTies(func::FuncOp entry) {
  llvm::StringMap<SetVector<Operation *>> readers;
  for (const TensorRead &read : tensorsReadBy(entry))
    readers[read.storedName].insert(read.weight);
  Ties ties;
  for (const auto &tensor : readers)
    for (Operation *weight : tensor.second)
      ties[weight].insert_range(tensor.second);
  return ties;
}

/// Why a matching module cannot have an adapter, or nothing.
StringRef obstacle(Module module, const Ties &ties) {
  auto linear = dyn_cast<LinearOp>(module.matmul);
  if (!linear)
    return "it is a stack of experts";
  if (linear.getTransposed() || module.weight.getStoredRows())
    return "the matmul does not use the stored matrix as a whole, as it is";
  if (!module.weight.getName().ends_with(kWeightSuffix))
    return "an adapter can only name a weight that ends in .weight";
  // Serving merges the adapter into the stored matrix, and so into every use of it.
  for (Operation *tied : ties.lookup(module.weight)) {
    if (cast<WeightOp>(tied).getTransposed() != module.weight.getTransposed())
      return "the matrix is also read with its axes swapped";
    for (Operation *user : tied->getUsers())
      if (!isa<LinearOp>(user))
        return isa<EmbeddingOp>(user) ? "it is tied to an embedding table"
                                      : "the matrix has a use that is no matmul";
  }
  return "";
}

/// y = W x + B (scale * A x). The full-size difference B A is never formed.
void adapt(Module module, int64_t rank) {
  auto linear = cast<LinearOp>(module.matmul);
  ImplicitLocOpBuilder builder(linear.getLoc(), linear->getNextNode());
  const auto matmul = [&](Value input, int64_t outputs, StringRef factor) {
    auto weight = WeightOp::create(
        builder, ArrayRef<int64_t>{outputs, lastSize(input)},
        fmt::format("base_model.model.{}.lora_{}.weight", module.path.str(), factor.str()));
    weight.setRole(Role::Adapter);
    return Term(builder, LinearOp::create(builder, input, weight));
  };
  const Term narrow = matmul(linear.getInput(), rank, "A");
  const Value scale = StepArrayOp::create(builder, RankedTensorType::get(1, builder.getF32Type()),
                                          StepArray::LoraScale);
  const Value scaled = narrow * BroadcastOp::create(builder, Value(narrow).getType(), scale);
  const Value sum = Term(builder, linear) + matmul(scaled, lastSize(linear), "B");
  linear.getResult().replaceAllUsesExcept(sum, sum.getDefiningOp());
}

/// y = W x + B[slot] (A[slot] x). `slots` holds each token's.
void adaptBySlot(Module module, int64_t rank, int64_t count, Value slots) {
  auto linear = cast<LinearOp>(module.matmul);
  ImplicitLocOpBuilder builder(linear.getLoc(), linear->getNextNode());
  const auto matmul = [&](Value input, int64_t outputs, char factor) -> Value {
    const Value stack =
        WeightOp::create(builder, ArrayRef<int64_t>{count, outputs, lastSize(input)},
                         fmt::format("{}{}.{}.{}", kSlotPrefix, kExpertPlaceholder.str(), factor,
                                     module.path.str()));
    return ExpertLinearOp::create(builder, input, stack, slots);
  };
  // The tuned kernels take such inner sizes on every target.
  const Value narrow = matmul(linear.getInput(), roundUp(rank, 8), 'A');
  const Value change =
      ReshapeOp::create(builder, linear.getType(), matmul(narrow, lastSize(linear), 'B'));
  const Value sum = Term(builder, linear) + change;
  linear.getResult().replaceAllUsesExcept(sum, sum.getDefiningOp());
}

Value slotsIn(func::FuncOp function) {
  auto builder = ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &function.front());
  constexpr int64_t kDynamic = ShapedType::kDynamic;
  return StepArrayOp::create(builder,
                             RankedTensorType::get({kDynamic, kDynamic, 1}, builder.getI32Type()),
                             StepArray::Adapters);
}

struct ApplyLora : impl::ApplyLoraBase<ApplyLora> {
  using Base::Base;

  /// Like PEFT: the query and value projections, or the one matrix that holds them.
  SmallVector<std::string> chooseTargets(ArrayRef<Module> modules) const {
    if (!targets.empty())
      return {targets.begin(), targets.end()};
    std::set<std::string> parts;
    for (const Module &module : modules)
      if (isa<LinearOp>(module.matmul) && feedsQueryOrValue(module.matmul))
        parts.insert(module.lastPart().str());
    return {parts.begin(), parts.end()};
  }

  LogicalResult run(ModuleOp root) {
    auto entry = root.lookupSymbol<func::FuncOp>(slots > 0 ? kForward : kTrain);
    if (!entry)
      return emitError(root.getLoc()) << "run -transformer-copy-for-training first";
    const Ties ties = findTies(entry);
    const SmallVector<Module> modules = findModules(root, slots == 0);
    const SmallVector<std::string> chosen = chooseTargets(modules);
    std::set<StringRef> known, adapted;
    for (const Module &module : modules)
      if (obstacle(module, ties).empty())
        known.insert(module.lastPart());
    const auto refuse = [&](const Twine &problem) {
      return emitError(UnknownLoc::get(root.getContext()))
             << problem
             << (known.empty() ? "; no matmul of this model can have an adapter"
                               : "; --lora-targets can name " + llvm::join(known, ", "));
    };
    if (chosen.empty())
      return refuse("the model has no query or value projection to adapt by default");
    for (const std::string &target : chosen)
      if (llvm::none_of(modules, [&](const Module &module) { return module.matches(target); }))
        return refuse("no matmul's weight matches the LoRA target '" + target + "'");

    // Training must adapt every use of a matrix, as serving will.
    DenseSet<Operation *> weights;
    for (const Module &module : modules) {
      const auto *target =
          llvm::find_if(chosen, [&](StringRef each) { return module.matches(each); });
      if (target == chosen.end())
        continue;
      weights.insert_range(ties.lookup(module.weight));
      adapted.insert(*target == kAllLinear ? module.lastPart() : StringRef(*target));
    }
    DenseMap<Operation *, Value> slotsByFunction;
    for (const Module &module : modules) {
      if (!weights.contains(module.weight))
        continue;
      // An adapter that needs a module which is passed over here is merged, or refused, on loading.
      if (slots > 0) {
        if (!obstacle(module, ties).empty() || isHead(module.matmul))
          continue;
        auto function = module.matmul->getParentOfType<func::FuncOp>();
        Value &ids = slotsByFunction[function];
        ids = ids ? ids : slotsIn(function);
        adaptBySlot(module, rank, 1 + slots, ids);
        continue;
      }
      if (const StringRef reason = obstacle(module, ties); !reason.empty())
        return refuse("cannot adapt " + module.path + ": " + reason);
      adapt(module, rank);
    }
    root->setAttr(kLoraTargets, Builder(root).getStrArrayAttr(llvm::to_vector(adapted)));
    return success();
  }

  void runOnOperation() override {
    if (failed(run(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace llmc
