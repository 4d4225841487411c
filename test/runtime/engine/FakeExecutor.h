// Runs the toy model through the step buffers and a paged cache, and holds the host to their rules.
#pragma once

#include "runtime/executor/Executor.h"
#include "test/runtime/engine/FakeDevice.h"

namespace llmc::test {

struct FakeShape {
  int64_t maxBatch = 4, maxLength = 72;
  int64_t bucketSize = 16;                      ///< 0 is one bucket.
  int64_t chunkTokens = 32, chunkSequences = 0; ///< The largest prefill; 0 is maxBatch.
  int64_t cacheTokens = 0;                      ///< 0 is enough for a full batch.
  bool defers = true, fixedSizes = true;
  Ranks ranks;
  bool joinsReplicas = false; ///< Its programs claim to have a collective on the batch axis.
};

class FakeExecutor : public Executor {
public:
  struct Step {
    Phase phase;
    StepSizes padded;
  };

  explicit FakeExecutor(const FakeShape &shape);

  std::vector<Step> steps; ///< As they were queued.
  int64_t tokensRun = 0, pagesCopied = 0, highestPage = 0;
  int64_t failingStep = -1; ///< `run` fails once this many steps have been queued.

  const Artifact &artifact() const override { return artifact_; }
  FakeDevice &device() override { return device_; }
  const std::filesystem::path &checkpointFolder() const override { return folder_; }
  DeviceAddress address(StepBuffer buffer) const override;
  DeviceAddress address(const BufferRef &buffer) const override {
    assert(buffer.space == BufferRef::Space::Step);
    return address(static_cast<StepBuffer>(buffer.index));
  }
  int64_t bytes(StepBuffer buffer) const override { return artifact_.stepBufferBytes(buffer); }
  int64_t cachePages() const override;
  Status copyPage(int64_t destination, int64_t source) override;
  StepSizes paddedSizes(Phase phase, const StepSizes &live) const override;
  Status run(Phase phase, const StepSizes &padded) override;
  void timeCommands(CommandTimer) override {}

private:
  template <typename T = int32_t>
  T *array(StepBuffer buffer) const {
    return reinterpret_cast<T *>(address(buffer));
  }
  void checkLayout(Phase phase, const StepSizes &padded) const;
  void writeCache(const StepSizes &padded);
  std::vector<float> logitsAt(int64_t row) const;
  void pick(int64_t sequence);
  void execute(Phase phase, const StepSizes &padded);

  Artifact artifact_;
  std::filesystem::path folder_;
  FakeDevice device_;
  std::array<int64_t, kStepBufferCount + 1> offsets_{};
  std::vector<uint64_t> block_, cache_;
};

} // namespace llmc::test
