#include "compiler/Passes.h"
#include "compiler/Target/Architecture.h"
#include "compiler/Transforms/Placement/Rewriting.h"
#include "compiler/Transforms/Placement/Shortfall.h"
#include "runtime/base/Quantities.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_PLACE
#include "compiler/Passes.h.inc"

using namespace placement;
namespace {

constexpr std::array<std::string_view, 3> kUpdateSiteNames = {"auto", "host", "device"};

template <typename Enum, size_t N>
Result<Enum> named(const std::array<std::string_view, N> &names, const std::string &name) {
  const auto *found = std::ranges::find(names, name);
  if (found == names.end())
    return fail("'{}' is not one of {}", name, llvm::join(names, ", "));
  return static_cast<Enum>(found - names.begin());
}

struct Place : impl::PlaceBase<Place> {
  using Base::Base;

  Result<UpdateSite> chooseUpdateSite() const {
    LLMC_ASSIGN(const Architecture target, Architecture::parse(architecture.getValue()));
    LLMC_ASSIGN(const auto site, named<UpdateSite>(kUpdateSiteNames, update));
    if (!target.isCuda() && site == UpdateSite::Host)
      return fail("--offloaded-update host needs a GPU: the CPU target offloads to a file");
    return target.isCuda() ? site : UpdateSite::Device;
  }

  int64_t besideBytes(Use use) const {
    return use == Use::Training ? besideTraining.getValue() : besideServing.getValue();
  }

  /// One artifact has one budget, so the use that needs more decides.
  std::optional<Shortfall> findShortfall(PlacementPolicy chosen,
                                         ArrayRef<std::pair<Use, Statement>> uses) const {
    std::pair<int64_t, Use> least = {0, Use::Serving};
    for (const auto &[use, statement] : uses) {
      int64_t bytes =
          chosen == PlacementPolicy::Cpu ? kUnbounded : residentBytes(statement.problem);
      if (chosen != PlacementPolicy::Cuda)
        bytes = std::min(bytes, leastBudget(statement.problem));
      least = std::max(least, {bytes + besideBytes(use), use});
    }
    const auto [bytes, use] = least;
    if (budget == 0 || budget >= bytes)
      return std::nullopt;
    const std::string share =
        besideBytes(use) == 0
            ? ""
            : fmt::format(", of which {} is for {}", describeBytes(besideBytes(use)),
                          use == Use::Training ? "a train step's activations"
                                               : "activations and one sequence's cache");
    return Shortfall{bytes, fmt::format("the least that works with --placement {} is {}B ({}){}",
                                        policy.getValue(), bytes, describeBytes(bytes), share)};
  }

  Status place(ModuleOp module) {
    LLMC_ASSIGN(const auto chosen, named<PlacementPolicy>(kPlacementNames, policy));
    LLMC_ASSIGN(const UpdateSite site, chooseUpdateSite());
    for (auto program : module.getOps<exec::ProgramOp>())
      if (program.getContextBuckets().value_or(ArrayRef<int64_t>()).empty())
        return fail("@{} has no buckets; run -exec-assign-buckets first",
                    program.getSymName().str());

    std::vector<std::pair<Use, Statement>> uses;
    for (const Use use : {Use::Serving, Use::Training})
      if (Statement statement(module, use, {flops, memoryRate});
          !statement.weights.empty() && !statement.programs.empty())
        uses.emplace_back(use, std::move(statement));
    if (const std::optional<Shortfall> shortfall = findShortfall(chosen, uses)) {
      shortfall->emit(&getContext(), budget);
      signalPassFailure();
      return {};
    }

    for (auto &[use, statement] : uses) {
      Problem &problem = statement.problem;
      problem.rates = {memoryRate, linkRate, hostRate};
      problem.updateSite = site;
      problem.budgetBytes = budget > 0 ? budget - besideBytes(use) : kUnbounded;
      problem.onlyWhatIsInUse = chosen == PlacementPolicy::Cpu;
      if (!problem.onlyWhatIsInUse && residentBytes(problem) <= problem.budgetBytes)
        continue;
      const Plan plan = choosePlan(problem);
      rewritePrograms(module, use, std::move(statement), plan);
    }
    return {};
  }

  void runOnOperation() override {
    if (const Status placed = place(getOperation()); !placed.ok()) {
      emitError(UnknownLoc::get(&getContext())) << placed.message();
      signalPassFailure();
    }
  }
};

} // namespace
} // namespace llmc
