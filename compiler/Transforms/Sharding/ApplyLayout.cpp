#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Projection.h"
#include "compiler/Passes.h"
#include "compiler/Transforms/Sharding/Alignment.h"
#include "compiler/Transforms/Sharding/RequestedShardings.h"
#include "compiler/Transforms/Sharding/TensorLayout.h"
#include "compiler/Transforms/Sharding/Vocabulary.h"

#include <numeric>

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_APPLYLAYOUT
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

/// A padded share has a multiple of this many rows, which suits the matmul kernels.
constexpr int64_t kPaddedRows = 8;

/// The heads that a weight's dimension counts, if it does.
HeadUse headsOf(Value value, unsigned dimension) {
  if (!value.getDefiningOp<WeightOp>())
    return {};
  for (Operation *user : value.getUsers())
    if (isa<BiasOp>(user) || (isa<LinearOp>(user) && dimension == (isTransposed(user) ? 1U : 0U)))
      return findHeadUse(user->getResult(0));
  return {};
}

std::string nameOf(Value value) {
  auto weight = value.getDefiningOp<WeightOp>();
  return weight ? weight.getName().str() : "a `transformer.shard`";
}

class LayoutApplier {
public:
  LayoutApplier(ModuleOp module, const Mesh &mesh, RequestedShardings requests)
      : module_(module), mesh_(mesh), tensorAxes_(tensorAxesOf(mesh)), symbols_(module),
        source_(std::move(requests)) {}

  Status run() {
    const auto tops = llvm::filter_to_vector(module_.getOps<func::FuncOp>(),
                                             [](func::FuncOp each) { return each.isPublic(); });
    for (const func::FuncOp top : tops)
      LLMC_TRY(collectRequests(top));
    LLMC_TRY(source_.checkPatternsUsed());
    for (const func::FuncOp top : tops)
      padVocabulary(top);
    LLMC_TRY(checkSizes());
    for (auto function : module_.getOps<func::FuncOp>())
      LLMC_TRY(cutWeights(function));
    module_->setAttr(kLayout, StringAttr::get(module_.getContext(), source_.layoutName()));
    return checkAgreement();
  }

private:
  Result<std::vector<RequestedSharding>> requestsIn(func::FuncOp function,
                                                    std::optional<int64_t> layer) {
    std::vector<RequestedSharding> requests;
    for (Operation &op : function.getOps()) {
      RequestedSharding &requested = requests.emplace_back();
      if (auto weight = dyn_cast<WeightOp>(op)) {
        LLMC_ASSIGN(requested, source_.of(weight, layer));
      } else if (auto shard = dyn_cast<ShardOp>(op)) {
        LLMC_ASSIGN(requested, source_.of(shard));
      }
    }
    return requests;
  }

  void record(func::FuncOp function, ArrayRef<RequestedSharding> requests) {
    for (const auto [op, requested] : llvm::zip(function.getOps(), requests))
      if (!requested.empty())
        requests_[op.getResult(0)] = requested;
  }

  /// Layers go on sharing a function only if the layout treats them alike.
  Status collectRequests(func::FuncOp top) {
    LLMC_ASSIGN(const std::vector<RequestedSharding> own, requestsIn(top, std::nullopt));
    record(top, own);
    std::map<Operation *, std::map<std::vector<RequestedSharding>, StringRef>> versions;
    for (LayerOp layer : top.getOps<LayerOp>()) {
      auto function = symbols_.lookup<func::FuncOp>(layer.getCallee());
      LLMC_ASSIGN(const std::vector<RequestedSharding> requests,
                  requestsIn(function, layer.getNumber()));
      auto &known = versions[function];
      const auto [version, isNew] = known.try_emplace(requests, function.getName());
      if (isNew && known.size() > 1) {
        const Block::iterator place = function->getIterator();
        function = function.clone();
        version->second = symbols_.insert(function, place);
      }
      if (isNew)
        record(function, requests);
      layer.setCallee(version->second);
      layers_[symbols_.lookup(version->second)].push_back(layer.getNumber());
    }
    return {};
  }

  void padVocabulary(func::FuncOp top) {
    Vocabulary vocabulary(top);
    const auto weights = llvm::filter_to_vector(top.getOps<WeightOp>(), [&](WeightOp weight) {
      return requests_.contains(weight) && vocabulary.canPad(weight);
    });
    const auto ranksOf = [&](WeightOp weight) {
      return mesh_.size(requests_.lookup(weight).front() & tensorAxes_);
    };
    // A head and its bias are padded together, though their axes may differ.
    int64_t common = 1;
    for (const WeightOp weight : weights)
      common = std::lcm(common, ranksOf(weight));
    for (WeightOp weight : weights) {
      if (const int64_t rows = weight.getType().getDimSize(0); rows % ranksOf(weight) != 0)
        vocabulary.pad(weight, roundUp(rows, common * kPaddedRows));
      anySize_.insert(weight);
    }
  }

  /// The number of things that a dimension must be divided into; 0 if it takes any mesh.
  std::pair<int64_t, std::string> unitsOf(Value value, unsigned dimension) const {
    HeadUse heads = headsOf(value, dimension);
    if (heads.isQuery)
      return {heads.attention.getType().getDimSize(kTokenAxes), "attention heads"};
    // Ranks can have copies of a KV head.
    if (heads.attention || (dimension == 0 && anySize_.contains(value)))
      return {0, ""};
    return {tokenShape(value.getType())[dimension],
            fmt::format("entries in dimension {}", dimension)};
  }

  Status checkSizes() const {
    Status refusal;
    AxisSet used = 0, refused = 0;
    llvm::SmallDenseMap<AxisSet, int64_t> divisors;
    for (const auto &[value, requested] : requests_)
      for (const auto [dimension, all] : llvm::enumerate(requested)) {
        const AxisSet axes = all & tensorAxes_;
        if (axes == 0)
          continue;
        used |= axes;
        const auto [units, what] = unitsOf(value, dimension);
        divisors[axes] = std::gcd(divisors[axes], units);
        if (refusal.ok() && units % mesh_.size(axes) != 0) {
          refused = axes;
          refusal = fail("{} ranks cannot split the {} {} of {}", mesh_.size(axes), units, what,
                         nameOf(value));
        }
      }
    if (const AxisSet idle = tensorAxes_ & ~used; idle != 0)
      return fail("the layout {} splits nothing on the mesh axis {}, so its ranks would all do the "
                  "same work",
                  source_.layoutName(), mesh_.describe(idle));
    if (refusal.ok())
      return {};
    SmallVector<std::string> sizes;
    for (int64_t size = 1; size <= std::min(divisors[refused], kMaxRanks); ++size)
      if (divisors[refused] % size == 0)
        sizes.push_back(std::to_string(size));
    return fail("{}; sizes that work for the mesh axis {}: {}", refusal.message(),
                mesh_.describe(refused), llvm::join(sizes, ", "));
  }

  /// Biases and adapters go along with the matmuls that they belong to.
  void spread(const Alignment &alignment, int axis) const {
    for (const auto &[value, outer] : alignment.reached) {
      auto weight = value.getDefiningOp<WeightOp>();
      if (!weight || (requests_.contains(value) && !isAdapterFactor(weight)) ||
          !(weight.getType().getRank() == 1 || isAdapterFactor(weight) ||
            source_.spreadsToMatrices()))
        continue;
      Sharding sharding = Sharding::of(value, mesh_);
      if (sharding[axis] != Sharding::kWhole || !sharding.admits(axis, outer))
        continue;
      sharding[axis] = outer;
      sharding.annotate(value);
    }
  }

  Status cut(Value value, const RequestedSharding &requested, FactorTable &factors) const {
    auto weight = value.getDefiningOp<WeightOp>();
    Sharding sharding =
        weight && isAdapterFactor(weight) ? Sharding::of(value, mesh_) : Sharding(mesh_);
    for (const auto [dimension, axes] : llvm::enumerate(requested)) {
      const HeadUse heads = headsOf(value, dimension);
      const bool mayRepeat = heads.attention && !heads.isQuery;
      for (const int axis : axesIn(axes & tensorAxes_)) {
        const auto alignment = alignCut(value, dimension, sharding, axis, factors);
        if (mayRepeat && (!alignment || alignment->obstacles > 0))
          continue;
        if (!alignment)
          return fail("dimension {} of {} cannot be split on {}", dimension, nameOf(value),
                      mesh_.describe(axes));
        sharding[axis] = alignment->outer;
        spread(*alignment, axis);
      }
    }
    sharding.annotate(value);
    return llvm::any_of(requested, [&](AxisSet axes) { return (axes & ~tensorAxes_) != 0; })
               ? divideAmongReplicas(value, sharding)
               : Status();
  }

  /// Such a weight is always gathered for its use, so which dimension was named makes no
  /// difference.
  Status divideAmongReplicas(Value weight, const Sharding &sharding) const {
    const int64_t elements = sharding.localType(tensorType(weight)).getNumElements();
    if (elements % mesh_.replicas() == 0) {
      weight.getDefiningOp()->setAttr(
          kShards, Builder(weight.getContext()).getI64IntegerAttr(mesh_.replicas()));
      return {};
    }
    Status refusal = fail("{} replicas cannot divide the {} elements that a rank has of {}",
                          mesh_.replicas(), elements, nameOf(weight));
    if (source_.layoutName() != kFsdpLayout)
      return refusal;
    emitWarning(UnknownLoc::get(weight.getContext())) << refusal.message() << ", so each keeps all";
    return {};
  }

  Status cutWeights(func::FuncOp function) const {
    FactorTable factors;
    for (Operation &op : function.getOps())
      for (const Value result : op.getResults())
        if (requests_.contains(result))
          LLMC_TRY(cut(result, requests_.lookup(result), factors));
    for (WeightOp weight : function.getOps<WeightOp>())
      if (const RankedTensorType type = weight.getType();
          weight->hasAttr(kModelShape) &&
          Sharding::of(weight, mesh_).localType(type).getDimSize(0) == type.getDimSize(0))
        return fail("the vocabulary is padded and split, so {} must be split too", nameOf(weight));
    return {};
  }

  /// All uses of a trained tensor are one array, so they take the sharding of its first.
  Status checkAgreement() {
    llvm::StringMap<WeightOp> firstUses;
    for (bool isSecondRound : {false, true})
      for (auto function : module_.getOps<func::FuncOp>())
        for (WeightOp weight : function.getOps<WeightOp>()) {
          if (weight.getRole() == Role::Frozen)
            continue;
          for (const int64_t layer : layers_.lookup_or(function, SmallVector<int64_t>{0})) {
            const std::string name = substitute(weight.getName().str(), kLayerPlaceholder, layer);
            WeightOp first = firstUses.try_emplace(name, weight).first->second;
            const Sharding sharding = Sharding::of(first, mesh_);
            if (sharding == Sharding::of(weight, mesh_) && shardsOf(first) == shardsOf(weight))
              continue;
            if (isSecondRound || shardsOf(first) != shardsOf(weight))
              return fail("{} is trained, so all its uses must be laid out alike", name);
            sharding.annotate(weight);
          }
        }
    return {};
  }

  ModuleOp module_;
  const Mesh &mesh_;
  AxisSet tensorAxes_;
  SymbolTable symbols_;
  RequestedShardings source_;
  llvm::MapVector<Value, RequestedSharding> requests_;
  DenseSet<Value> anySize_; ///< Weights whose first dimension is padded where it must be.
  DenseMap<Operation *, SmallVector<int64_t>> layers_; ///< By function, the layers that apply it.
};

Status applyLayout(ModuleOp module, const std::string &layout) {
  const Mesh mesh = meshOf(module);
  if (mesh.ranks() == 1 && layout.empty())
    return {};
  LLMC_ASSIGN(RequestedShardings requests, RequestedShardings::create(module, mesh, layout));
  return LayoutApplier(module, mesh, std::move(requests)).run();
}

struct ApplyLayout : impl::ApplyLayoutBase<ApplyLayout> {
  using Base::Base;

  void runOnOperation() override {
    if (const Status status = applyLayout(getOperation(), layout); !status.ok()) {
      emitError(UnknownLoc::get(&getContext())) << status.message();
      signalPassFailure();
    }
  }
};

} // namespace
} // namespace llmc
