#include "compiler/Transforms/Sharding/RequestedShardings.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Transforms/Sharding/TensorLayout.h"
#include "compiler/Transforms/Sharding/Vocabulary.h"

#include <numeric>

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

DimensionAxes namesIn(ArrayAttr dimensions) {
  DimensionAxes names;
  for (const StringRef list : dimensions.getAsValueRange<StringAttr>()) {
    names.emplace_back();
    for (const StringRef name : llvm::split(list, ','))
      if (!name.trim().empty())
        names.back().emplace_back(name.trim());
  }
  return names;
}

bool isAnnotated(ModuleOp module) {
  return module
      .walk([](Operation *op) {
        auto weight = dyn_cast<WeightOp>(op);
        return isa<ShardOp>(op) || (weight && weight.getAxes()) ? WalkResult::interrupt()
                                                                : WalkResult::advance();
      })
      .wasInterrupted();
}

} // namespace

Result<RequestedShardings> RequestedShardings::create(ModuleOp module, const Mesh &mesh,
                                                      std::string layout) {
  if (layout.empty())
    layout = isAnnotated(module) ? kOwnLayout : kTensorLayout;
  const std::string name = layout.starts_with('{') ? "map" : layout;
  RequestedShardings requests(mesh, name);
  if (layout == kTensorLayout || layout == kFsdpLayout) {
    requests.findTensorLayout(module);
    LLMC_TRY(requests.findExpertLayout(module));
  } else if (layout != kOwnLayout) {
    LLMC_ASSIGN(requests.map_, LayoutMap::read(layout));
    for (const LayoutMap::Rule &rule : requests.map_->rules())
      LLMC_TRY(requests.resolve(rule.axes).status().within(name + ": " + rule.pattern));
  }
  return requests;
}

/// From the serving functions, which have no LoRA branches. Training has the same names.
void RequestedShardings::findTensorLayout(ModuleOp module) {
  for (auto function : module.getOps<func::FuncOp>()) {
    if (isTraining(function))
      continue;
    for (const auto &entry : findParallelMatmuls(function))
      parallelDimensions_.try_emplace(entry.first(), entry.second);
    if (function.isPublic())
      for (WeightOp weight : Vocabulary(function).matrices())
        parallelDimensions_[weight.getName()] = 0;
  }
}

/// The ranks that share out the experts also split the other matmuls, as far as those divide.
Status RequestedShardings::findExpertLayout(ModuleOp module) {
  denseAxes_ = mesh_->axesNamed(kModelAxis);
  const AxisSet expertAxes = mesh_->axesNamed(kExpertAxis);
  if (expertAxes == 0)
    return {};
  module.walk([&](Operation *op) {
    auto table = isa<ExpertLinearOp, ExpertBiasOp>(op) ? op->getOperand(1).getDefiningOp<WeightOp>()
                                                       : WeightOp();
    // The factors of served adapters are looked up by slot.
    if (table && (!isAdapterFactor(table) || table.getRole() == Role::Adapter))
      expertTables_.insert(table.getName());
  });
  if (expertTables_.empty())
    return fail("the mesh axis {} shares out experts, and this model has none; use {}", kExpertAxis,
                kModelAxis);

  int64_t units = 0;
  for (auto function : module.getOps<func::FuncOp>()) {
    for (AttentionOp attention : function.getOps<AttentionOp>())
      units = std::gcd(units, attention.getType().getDimSize(kTokenAxes));
    for (DeltaRuleOp rule : function.getOps<DeltaRuleOp>())
      units = std::gcd(units, tensorType(rule.getKey()).getDimSize(kTokenAxes));
    for (WeightOp weight : function.getOps<WeightOp>())
      if (const auto found = parallelDimensions_.find(weight.getName());
          found != parallelDimensions_.end() && function.isPrivate() &&
          !expertTables_.contains(weight.getName()))
        units = std::gcd(units, weight.getType().getDimSize(found->second));
  }
  for (const int axis : llvm::reverse(axesIn(expertAxes)))
    if (const AxisSet more = denseAxes_ | AxisSet{1} << axis; units % mesh_->size(more) == 0)
      denseAxes_ = more;
  return {};
}

Result<RequestedSharding> RequestedShardings::resolve(const DimensionAxes &names) const {
  RequestedSharding requested;
  std::set<std::string> seen;
  for (const std::vector<std::string> &dimension : names) {
    AxisSet &axes = requested.emplace_back();
    for (const std::string &name : dimension) {
      if (name != kBatchAxis && name != kModelAxis && name != kExpertAxis &&
          std::ranges::count(mesh_->axes(), name, &MeshAxis::name) == 0)
        return fail("unknown mesh axis '{}'; the mesh is {}", name, mesh_->text());
      if (name == kStageAxis)
        return fail("the mesh axis {} cuts the layers, and no tensor; give this one another name",
                    name);
      if (!seen.insert(name).second)
        return fail("the mesh axis '{}' is used twice", name);
      axes |= mesh_->axesNamed(name);
    }
  }
  return requested;
}

Result<RequestedSharding> RequestedShardings::fromMap(WeightOp weight, const std::string &name) {
  const size_t rank = weight.getType().getRank();
  const bool stacks = weight.getName().contains(kExpertPlaceholder);
  const LayoutMap::Rule *rule = nullptr;
  for (int64_t expert = 0; expert < (stacks ? weight.getType().getDimSize(0) : 1); ++expert) {
    LLMC_ASSIGN(const auto *own, map_->match(substitute(name, kExpertPlaceholder, expert)));
    if (expert > 0 && own != rule && !(own && rule && own->axes == rule->axes))
      return fail("all experts of {} must be laid out alike", name);
    if (own)
      usedPatterns_.insert(own->pattern);
    rule = own;
  }
  if (!rule)
    return RequestedSharding();

  LLMC_ASSIGN(RequestedSharding requested, resolve(rule->axes));
  const size_t storedRank = rank + weight.getDepthwise();
  if (requested.size() > storedRank)
    return fail("'{}' lists {} dimensions, but {} has {}", rule->pattern, requested.size(), name,
                storedRank);
  // It is stored as [channels, 1, taps].
  if (weight.getDepthwise() && requested.size() > 1) {
    if (requested[1] != 0)
      return fail("'{}' splits a dimension of size 1 in {}", rule->pattern, name);
    requested.erase(requested.begin() + 1);
  }
  // Experts are stored apart, so their own dimension is named only in front of the other two.
  if (stacks && requested.size() < rank)
    requested.insert(requested.begin(), 0);
  requested.resize(rank);
  if (weight.getTransposed())
    std::swap(requested[rank - 2], requested[rank - 1]);
  return requested;
}

RequestedSharding RequestedShardings::fromStructure(WeightOp weight) const {
  const int64_t rank = weight.getType().getRank();
  // A vector is too small to be worth a gather.
  if (rank == 1)
    return {};
  RequestedSharding requested(rank);
  const bool holdsExperts = expertTables_.contains(weight.getName());
  if (const auto found = parallelDimensions_.find(weight.getName());
      found != parallelDimensions_.end())
    requested[found->second] = holdsExperts ? mesh_->axesNamed(kModelAxis) : denseAxes_;
  if (holdsExperts)
    requested.front() |= mesh_->axesNamed(kExpertAxis);
  if (name_ == kFsdpLayout)
    requested.back() |= mesh_->axesNamed(kBatchAxis);
  return requested;
}

Result<RequestedSharding> RequestedShardings::of(WeightOp weight, std::optional<int64_t> layer) {
  // An adapter is no part of the checkpoint that a layout describes.
  if (isAdapterFactor(weight))
    return expertTables_.contains(weight.getName())
               ? RequestedSharding{mesh_->axesNamed(kExpertAxis), 0, 0}
               : RequestedSharding();
  const std::string name = layer ? substitute(weight.getName().str(), kLayerPlaceholder, *layer)
                                 : weight.getName().str();
  Result<RequestedSharding> requested = map_                  ? fromMap(weight, name).within(name_)
                                        : spreadsToMatrices() ? RequestedSharding()
                                                              : fromStructure(weight);
  return requested.ok() && weight.getAxes() ? resolve(namesIn(*weight.getAxes())).within(name)
                                            : requested;
}

Result<RequestedSharding> RequestedShardings::of(ShardOp op) const {
  LLMC_ASSIGN(RequestedSharding requested, resolve(namesIn(op.getAxes())));
  if (llvm::any_of(requested, [&](AxisSet axes) { return (axes & ~tensorAxesOf(*mesh_)) != 0; }))
    return fail("the axis {} splits an activation's replicas, and nothing else of it", kBatchAxis);
  return requested;
}

Status RequestedShardings::checkPatternsUsed() const {
  for (const LayoutMap::Rule &rule : map_ ? ArrayRef(map_->rules()) : ArrayRef<LayoutMap::Rule>())
    if (!usedPatterns_.contains(rule.pattern))
      return fail("{}: the pattern '{}' matches no weight{}", name_, rule.pattern,
                  rule.regex ? "; it must match a whole name, as `llmc import` shows them"
                             : ", and is no regular expression");
  return {};
}

} // namespace llmc
