#include "compiler/Transforms/Derive/LoraTargets.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Projection.h"
#include "compiler/Analysis/StoredTensors.h"
#include "compiler/Analysis/Uses.h"

using namespace mlir;

namespace llmc {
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

std::string lastPart(const LoraTarget &module) {
  return module.path.substr(module.path.rfind('.') + 1).str();
}

bool endsIn(StringRef path, StringRef name) {
  return path == name || path.ends_with(("." + name).str());
}

bool namesFusedTensor(StringRef name, const LoraTarget &module) {
  return module.experts && endsIn(module.experts->fusedName(), name);
}

bool matches(StringRef name, const LoraTarget &module) {
  if (name == kAllLinear)
    return (isa<LinearOp>(module.matmul) || module.experts) && !isHead(module.matmul);
  name.consume_back(kWeightSuffix);
  return endsIn(module.path, name) || endsIn(models::currentName(module.path), name) ||
         namesFusedTensor(name, module) ||
         (module.experts && endsIn(module.experts->list + "." + module.experts->projection, name));
}

/// `path` is that of each expert's matrix, or of one tensor with all of them.
std::optional<models::ExpertMatrix> expertsAt(StringRef path) {
  const auto [list, projection] = path.rsplit('.');
  return models::ExpertMatrix::parse(
      path.contains(kExpertPlaceholder)
          ? path.str()
          : (list + "." + kExpertPlaceholder + "." + projection).str());
}

std::vector<LoraTarget> findModules(func::FuncOp entry) {
  std::vector<LoraTarget> modules;
  for (auto function : entry->getParentOfType<ModuleOp>().getOps<func::FuncOp>())
    for (Operation &op : function.getOps())
      if (WeightOp weight = storedMatrixOf(&op);
          weight && isTraining(function) == isTraining(entry)) {
        StringRef path = weight.getName();
        path.consume_back(kWeightSuffix);
        modules.push_back(
            {&op, weight, path, isa<ExpertLinearOp>(op) ? expertsAt(path) : std::nullopt});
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
StringRef obstacle(LoraTarget module, const Ties &ties) {
  if (isa<ExpertLinearOp>(module.matmul) && !module.experts)
    return "an adapter can only name the gate_proj, up_proj and down_proj of a list called experts";
  if (isTransposed(module.matmul) || module.weight.getStoredRows())
    return "the matmul does not use the stored matrix as a whole, as it is";
  if (!module.experts && !module.weight.getName().ends_with(kWeightSuffix))
    return "an adapter can only name a weight that ends in .weight";
  // Serving merges the adapter into the stored matrix, and so into every use of it.
  for (Operation *tied : ties.lookup(module.weight)) {
    if (cast<WeightOp>(tied).getTransposed() != module.weight.getTransposed())
      return "the matrix is also read with its axes swapped";
    for (Operation *user : tied->getUsers())
      if (user->getName() != module.matmul->getName())
        return isa<EmbeddingOp>(user) ? "it is tied to an embedding table"
                                      : "the matrix has a use that is no matmul";
  }
  return "";
}

/// Like PEFT: the query and value projections, or the one matrix that holds them.
std::vector<std::string> defaultNames(ArrayRef<LoraTarget> modules) {
  std::set<std::string> parts;
  for (const LoraTarget &module : modules)
    if (isa<LinearOp>(module.matmul) && feedsQueryOrValue(module.matmul))
      parts.insert(lastPart(module));
  return {parts.begin(), parts.end()};
}

/// An adapter has one pair of factors for an expert's gate and up together.
Status checkHalves(ArrayRef<LoraTarget> chosen) {
  for (const LoraTarget &half : chosen) {
    const auto isOtherHalf = [&](const LoraTarget &other) {
      return other.experts && other.experts->fusedName() == half.experts->fusedName() &&
             other.experts->part() != half.experts->part();
    };
    if (half.experts && half.experts->parts() > 1 && llvm::none_of(chosen, isOtherHalf))
      return fail(
          "cannot adapt the experts' {} alone: their gate and up matrices share a factor, so "
          "name both",
          lastPart(half));
  }
  return {};
}

Result<LoraTargets> choose(ArrayRef<LoraTarget> modules, ArrayRef<std::string> names,
                           const Ties &ties, bool trains) {
  if (names.empty())
    return fail("the model has no query or value projection to adapt by default");
  LoraTargets chosen;
  // Training must adapt every use of a matrix, as serving will.
  DenseSet<Operation *> weights;
  std::set<std::string> doubled;
  for (const std::string &name : names) {
    const auto found = llvm::filter_to_vector(
        modules, [&](const LoraTarget &module) { return matches(name, module); });
    if (found.empty())
      return fail("no matmul's weight matches the LoRA target '{}'", name);
    for (const LoraTarget &module : found) {
      weights.insert_range(ties.lookup(module.weight));
      chosen.names.insert(name == kAllLinear ? lastPart(module) : name);
      if (module.experts && module.experts->projection != "down_proj" &&
          !namesFusedTensor(name, module))
        doubled.insert(module.experts->fusedName());
    }
  }
  for (LoraTarget module : modules) {
    if (!weights.contains(module.weight))
      continue;
    const StringRef reason = obstacle(module, ties);
    if (trains && !reason.empty())
      return fail("cannot adapt {}: {}", module.path.str(), reason.str());
    module.hasDoubleRank = module.experts && doubled.contains(module.experts->fusedName());
    // An adapter that needs a module which is passed over here is merged, or refused, on loading.
    if (trains || (reason.empty() && !isHead(module.matmul)))
      chosen.matmuls.push_back(std::move(module));
  }
  LLMC_TRY(trains ? checkHalves(chosen.matmuls) : Status());
  return chosen;
}

} // namespace

Result<LoraTargets> findLoraTargets(func::FuncOp entry, ArrayRef<std::string> names) {
  const Ties ties = findTies(entry);
  const std::vector<LoraTarget> modules = findModules(entry);
  Result<LoraTargets> chosen =
      choose(modules, names.empty() ? defaultNames(modules) : names.vec(), ties, isTraining(entry));
  if (chosen.ok())
    return chosen;
  std::set<std::string> known;
  for (const LoraTarget &module : modules)
    if (obstacle(module, ties).empty())
      known.insert(lastPart(module));
  return fail("{}; {}", chosen.status().message(),
              known.empty() ? "no matmul of this model can have an adapter"
                            : "--lora-targets can name " + llvm::join(known, ", "));
}

} // namespace llmc
