#include "runtime/executor/AddAdapters.h"

#include "runtime/checkpoint/AdapterSlots.h"
#include "runtime/checkpoint/ModelIdentity.h"

namespace llmc {
namespace {

Result<Adapter> openForSlot(const std::filesystem::path &folder, const Artifact &artifact,
                            const Checkpoint *checkpoint) {
  LLMC_ASSIGN(Adapter adapter, Adapter::openForText(folder));
  LLMC_TRY(checkModuleIn(folder, artifact.source));
  if (checkpoint)
    LLMC_TRY(adapter.settleReplacements(*checkpoint, artifact.checkpoint));
  if (!adapter.replacements().empty())
    return fail("{} replaces {}, so it cannot run beside other adapters", folder.string(),
                adapter.replacements().begin()->first);
  LLMC_TRY(checkFitsSlots(adapter, artifact));
  return adapter;
}

} // namespace

Result<std::unique_ptr<WeightSource>> addAdapters(std::unique_ptr<WeightSource> base,
                                                  const Artifact &artifact,
                                                  const Checkpoint *checkpoint,
                                                  const LoadOptions &options) {
  LLMC_TRY(checkModuleIn(options.adapter, artifact.source));
  std::vector<std::optional<Adapter>> bySlot(1);
  const bool trainsFactors = options.training && artifact.training.kind == TrainingKind::Lora;
  if (!options.adapter.empty() && !trainsFactors) {
    Result<Adapter> adapter = openForSlot(options.adapter, artifact, checkpoint);
    if (adapter.ok() && !options.training) {
      bySlot[0] = *std::move(adapter);
    } else if (options.namedAdapters.empty()) {
      LLMC_ASSIGN(base, makeMergedSource(std::move(base), options.adapter, artifact, checkpoint));
    } else {
      return adapter.status();
    }
  }
  for (const NamedAdapter &named : options.namedAdapters) {
    LLMC_ASSIGN(bySlot.emplace_back(), openForSlot(named.folder, artifact, checkpoint));
  }
  if (const int64_t slots = adapterSlotsOf(artifact); std::ssize(options.namedAdapters) > slots)
    return fail("there are {0} named adapters, and the artifact has room for {1}; compile with "
                "--adapters={0}",
                options.namedAdapters.size(), slots);
  return makeSlotSource(std::move(base), std::move(bySlot), artifact);
}

} // namespace llmc
