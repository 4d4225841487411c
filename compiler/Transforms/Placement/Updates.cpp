// The cost model of the optimizer. The host and the link can both work through the forward pass,
// so the fastest choice is usually to give each a share.
#include "compiler/Transforms/Placement/Plan.h"

namespace llmc::placement {
namespace {

/// When the train step would first use each pack, if it never had to wait.
std::vector<double> findDueTimes(const Problem &problem, const Plan &plan) {
  std::vector<double> due(plan.packs.size(), std::numeric_limits<double>::infinity());
  double now = 0;
  for (const Work &work : problem.programs.front()) {
    for (const Access &access : work.accesses) {
      double &time = due[plan.members[access.tensor].pack];
      time = std::min(time, now);
    }
    now += work.seconds;
  }
  return due;
}

} // namespace

void assignUpdates(const Problem &problem, Plan &plan) {
  const Rates &rates = problem.rates;
  const std::vector<double> due = findDueTimes(problem, plan);
  double hostFree = 0, linkFree = 0;
  for (size_t index = 0; index < plan.packs.size(); ++index) {
    Pack &pack = plan.packs[index];
    if (pack.tier == Tier::Device)
      continue;
    // Loads outweigh write-backs, and the link carries both at once.
    const int64_t keptBytes = pack.tier == Tier::Both ? pack.bytes(kWeight) : 0;
    const double streamed = linkFree + (pack.totalBytes() - keptBytes) / rates.link;
    const double computed = hostFree + pack.elements * updateTraffic(pack.type) / rates.host;
    // While the host is in time it is the better choice, as it leaves the device and the link free.
    pack.updatesOnHost = pack.learns() && (problem.updateSite == UpdateSite::Fastest
                                               ? computed <= std::max(streamed, due[index])
                                               : problem.updateSite == UpdateSite::Host);
    hostFree = pack.updatesOnHost ? computed : hostFree;
    linkFree = pack.updatesOnHost ? linkFree + pack.bytes(kWeight) / rates.link : streamed;
  }
}

} // namespace llmc::placement
