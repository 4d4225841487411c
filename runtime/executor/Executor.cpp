#include "runtime/executor/Executor.h"

#include "runtime/checkpoint/Adapter.h"
#include "runtime/checkpoint/LoadWeights.h"
#include "runtime/checkpoint/ModelIdentity.h"
#include "runtime/checkpoint/gguf/GgufModel.h"
#include "runtime/collectives/Channels.h"
#include "runtime/executor/AddAdapters.h"
#include "runtime/executor/CheckpointSearch.h"
#include "runtime/executor/ProgramRunner.h"
#include "runtime/executor/StageLink.h"

#include <set>
#include <sys/utsname.h>

namespace llmc {
namespace fs = std::filesystem;
namespace {

/// Where a load's values come from.
struct WeightOrigin {
  fs::path folder;
  std::optional<Checkpoint> checkpoint; ///< That `source` reads, unless it is random.
  std::unique_ptr<WeightSource> source;
};

Status explainMissingWeights(const CheckpointReference &reference, const fs::path &artifactPath) {
  const std::string &place =
      reference.absolutePath.empty() ? reference.relativePath : reference.absolutePath;
  if (place.empty())
    return fail("{} was compiled from a config alone; name a checkpoint with --weights DIR, or "
                "pass --random-weights",
                artifactPath.string());
  return fail("the weights of {} are not in {}; name their folder with --weights DIR, or pass "
              "--random-weights",
              artifactPath.string(), place);
}

Missing missingFor(const Artifact &artifact, const LoadOptions &options) {
  if (options.initMissing)
    return Missing::Random;
  const bool couldLearn = options.training && artifact.training.kind == TrainingKind::Full;
  return couldLearn ? Missing::RefusedInTraining : Missing::Refused;
}

Result<WeightOrigin> openWeights(const Artifact &artifact, const fs::path &artifactPath,
                                 const LoadOptions &options) {
  const auto [path, isRandom] =
      locateWeights(artifact, artifactPath, options.weights, options.randomWeights);
  std::error_code ignored;
  const bool isFile = fs::is_regular_file(path, ignored);
  if (isRandom)
    return WeightOrigin{.folder = companionFolderOf(path), .source = makeRandomSource()};
  if (options.weights.empty() && !isFile && !Checkpoint::isIn(path))
    return explainMissingWeights(artifact.checkpoint, artifactPath);

  WeightOrigin origin;
  LLMC_ASSIGN(origin.checkpoint, Checkpoint::open(path));
  origin.folder = origin.checkpoint->folder();
  LLMC_TRY(checkWeightsBelong(origin.folder, artifact));
  if (!isFile && options.adapter.empty() && fs::exists(path / kAdapterConfigFile, ignored))
    return fail("{0} also holds an {1}, which transformers would apply; pass --adapter {0}, or "
                "move the adapter to a folder of its own",
                path.string(), kAdapterConfigFile);
  LLMC_ASSIGN(origin.source,
              makeCheckpointSource(*origin.checkpoint, artifact.checkpoint, artifact.weights,
                                   options.warn, missingFor(artifact, options), options.seed));
  return origin;
}

/// Only a triple's first part, the processor, differs between the hosts that llmc runs on.
Status checkTriple(const Artifact &artifact) {
  utsname host{};
  if (artifact.target != Target::Cpu || artifact.triple.empty() || uname(&host) != 0 ||
      artifact.triple.starts_with(fmt::format("{}-", host.machine)))
    return {};
  return fail(
      "the code is compiled for {}, and this machine is {}; `llmc compile` rebuilds it here",
      artifact.triple, host.machine);
}

class LoadedModel final : public Executor {
public:
  LoadedModel(Artifact artifact, std::unique_ptr<Device> device)
      : artifact_(std::move(artifact)), device_(std::move(device)) {
    artifact_.keepStage(device_->ranks().stage());
  }

  // Queued work may still use the memory that is about to be freed.
  ~LoadedModel() override { std::ignore = device_->synchronize(); }

  /// Whatever can refuse the model comes before the first weight moves.
  Status load(const fs::path &artifactPath, const LoadOptions &options) {
    use_ = options.training ? Use::Training : Use::Serving;
    if (options.training && artifact_.training.kind == TrainingKind::None)
      return fail("{} has no train step; compile the model with --train lora or --train full",
                  artifactPath.string());
    LLMC_ASSIGN(WeightOrigin origin, openWeights(artifact_, artifactPath, options));
    LLMC_ASSIGN(origin.source,
                addAdapters(std::move(origin.source), artifact_,
                            origin.checkpoint ? &*origin.checkpoint : nullptr, options));
    checkpointFolder_ = origin.folder;
    const std::string name = artifactPath.string();
    LLMC_TRY(checkTriple(artifact_).within(name));
    LLMC_TRY(device_->loadCode(artifact_.modules, artifact_.architecture).within(name));
    LLMC_TRY(loadLaunches().within(name));
    LLMC_ASSIGN(const ChannelUses channels, channelsOf(artifact_, use_).within(name));
    LLMC_TRY(device_->connect(channels));
    LLMC_ASSIGN(memory_,
                ModelMemory::allocate(artifact_, use_, *device_, options.cacheTokens).within(name));
    LLMC_TRY(writeCoordinates());
    link_.emplace(*memory_, *device_);
    for (const Program &program : artifact_.programs)
      if (useOf(program.phase) == use_)
        runners_.try_emplace(program.phase, artifact_, program, *memory_, *device_);
    LLMC_TRY(fillWeights(*origin.source, options));
    // This also waits for the slowest to load, which the first step would take for a stall.
    sizePools(ranks().reduced(ranks().all(), Reduction::Min, memory_->cachePages()), options);
    return {};
  }

  const Artifact &artifact() const override { return artifact_; }
  Device &device() override { return *device_; }
  const fs::path &checkpointFolder() const override { return checkpointFolder_; }

  DeviceAddress address(const BufferRef &buffer) const override { return memory_->address(buffer); }

  std::vector<PoolSize> pools() const override { return pools_; }

  StepSizes paddedSizes(Phase phase, const StepSizes &live) const override {
    const auto runner = runners_.find(phase);
    return runner == runners_.end() ? live : runner->second.paddedSizes(live);
  }

  Status run(Phase phase, const StepSizes &padded) override {
    if (phase != Phase::Train)
      LLMC_TRY(finishUpdate());
    LLMC_TRY(fillKeptRanges());
    LLMC_TRY(runProgram(phase, padded));
    if (phase == Phase::Train)
      pass_ = {.first = false};
    if (phase == Phase::Update)
      pass_ = {.first = true, .updatePending = runners_.contains(Phase::Settle)};
    return {};
  }

  Status settle() override {
    LLMC_TRY(finishUpdate());
    keptRangesAreFilled_ = false;
    return device_->synchronize();
  }

  void timeCommands(CommandTimer timer) override { timer_ = std::move(timer); }

private:
  /// A long job on the CPU would otherwise fill all free memory with prompts that it has answered.
  void sizePools(int64_t cachePages, const LoadOptions &options) {
    constexpr int64_t kMostIdleBytes = int64_t{1} << 30;
    const MemoryPlan &plan = memory_->plan();
    const int64_t mostIdle =
        artifact_.target == Target::Cpu && options.cacheTokens == 0
            ? std::max(plan.leastCachePages,
                       kMostIdleBytes / std::max<int64_t>(plan.cachePageBytes, 1))
            : kUnbounded;
    for (const MemoryPlan::StatePool &pool : plan.statePools)
      pools_.push_back({plan.pagesOf(pool, cachePages), mostIdle});
  }

  /// So that no step finds a kernel that the device cannot run, and so that what the launches take
  /// is gone from the free memory before the model is fitted into it.
  Status loadLaunches() {
    std::set<std::pair<int32_t, int32_t>> loaded; // Routines, and their streams.
    for (const Program &program : artifact_.programs)
      for (const Command &command : program.commands)
        if (useOf(program.phase) == use_ && command.kind == Command::Kind::Dispatch &&
            loaded.emplace(command.routine, command.stream).second)
          for (const Variant &variant : artifact_.routines[command.routine].variants)
            for (const Launch &launch : variant.launches)
              LLMC_TRY(device_->loadLaunch(launch, command.stream));
    return {};
  }

  Status runProgram(Phase phase, const StepSizes &padded) {
    const auto runner = runners_.find(phase);
    if (runner == runners_.end())
      return fail("the loaded model has no {} program", nameOf(phase));
    const Program &program = *artifact_.program(phase);
    PassState state = pass_;
    if (phase == Phase::Train || phase == Phase::Backward)
      state.pass = passesRun_[phase]++ % memory_->plan().passes;
    LLMC_TRY(link_->receive(program, padded, state.pass));
    if (timer_) {
      LLMC_ASSIGN(const std::vector<double> seconds, runner->second.runTimed(padded, state));
      timer_(phase, padded, seconds);
    } else {
      LLMC_TRY(runner->second.run(padded, state));
    }
    return link_->send(program, padded, state.pass);
  }

  Status finishUpdate() {
    return std::exchange(pass_.updatePending, false) ? runProgram(Phase::Settle, {}) : Status();
  }

  Status fillKeptRanges() {
    const Offload *offload = artifact_.placement.offload(use_);
    if (!offload || std::exchange(keptRangesAreFilled_, true))
      return {};
    for (const KeptRange &range : offload->kept)
      LLMC_TRY(device_->copy(memory_->address({BufferRef::Space::Pool, range.poolOffset}),
                             memory_->address({BufferRef::Space::Store, range.storeOffset}),
                             range.bytes));
    return {};
  }

  Status writeCoordinates() {
    if (artifact_.mesh.ranks() == 1)
      return {};
    std::array<int32_t, kMaxPrimeAxes> coordinates{};
    for (int axis = 0; axis < kMaxPrimeAxes; ++axis)
      coordinates[axis] = static_cast<int32_t>(device_->ranks().place(AxisSet{1} << axis));
    LLMC_TRY(device_->upload(stepArray(StepRole::Coordinates), &coordinates, sizeof coordinates));
    return device_->synchronize();
  }

  Status fillWeights(const WeightSource &source, const LoadOptions &options) {
    std::vector<Weight> arrays;
    std::vector<DeviceAddress> addresses;
    for (int64_t index = 0; index < std::ssize(artifact_.weights); ++index) {
      if (!memory_->plan().usedWeights[index])
        continue;
      const Weight &weight = artifact_.weights[index];
      const DeviceAddress place = memory_->address({BufferRef::Space::Weight, index});
      if (weight.role == WeightRole::Adapter) {
        LLMC_TRY(device_->zero(place, weight.bytes()));
        continue;
      }
      arrays.push_back(weight);
      addresses.push_back(place);
      if (use_ == Use::Training && weight.role == WeightRole::Trained &&
          weight.type != DataType::F32) {
        arrays.emplace_back(weight).type = DataType::F32;
        addresses.push_back(memory_->address({BufferRef::Space::Master, index}));
      }
    }
    TransferOptions transfer{.threads = options.threads,
                             .progress = options.progress,
                             .place = {artifact_.mesh, device_->ranks().rank()}};
    // On the CPU the two staging buffers share the budget, in place of the pool that is still
    // empty.
    if (const int64_t poolBytes = memory_->plan().poolBytes;
        poolBytes > 0 && artifact_.target == Target::Cpu)
      transfer.batchBytes = std::min(transfer.batchBytes, poolBytes / 2);
    return loadWeights(arrays, addresses, source, *device_, transfer);
  }

  // Each member borrows from those above it.
  Artifact artifact_;
  std::unique_ptr<Device> device_;
  std::optional<ModelMemory> memory_;
  std::map<Phase, ProgramRunner> runners_;
  std::optional<StageLink> link_;
  std::map<Phase, int64_t> passesRun_;
  fs::path checkpointFolder_;
  std::vector<PoolSize> pools_;
  Use use_ = Use::Serving;
  CommandTimer timer_;
  PassState pass_;
  bool keptRangesAreFilled_ = false;
};

} // namespace

Result<std::unique_ptr<Executor>> loadExecutor(Artifact artifact, std::unique_ptr<Device> device,
                                               const fs::path &artifactPath,
                                               const LoadOptions &options) {
  auto model = std::make_unique<LoadedModel>(std::move(artifact), std::move(device));
  LLMC_TRY(model->load(artifactPath, options));
  return model;
}

} // namespace llmc
