// Runs the toy model through the step arrays and state of any kind, and holds the host to their
// rules.
#pragma once

#include "runtime/artifact/MemoryPlan.h"
#include "runtime/executor/Executor.h"
#include "test/runtime/engine/FakeDevice.h"

namespace llmc::test {

inline constexpr StateGroup kPaged{StateKind::Paged}, kPerSequence{StateKind::PerSequence};
constexpr StateGroup windowOf(int64_t positions) { return {StateKind::Windowed, positions}; }

struct FakeShape {
  int64_t maxBatch = 4, maxLength = 72;
  int64_t bucketSize = 16;                      ///< 0 is one bucket.
  int64_t chunkTokens = 32, chunkSequences = 0; ///< The largest prefill; 0 is maxBatch.
  int64_t cacheTokens = 0;                      ///< 0 is enough for a full batch.
  bool defers = true, fixedSizes = true;
  std::vector<StateGroup> groups{kPaged}; ///< A window is of at least 2.
  Ranks ranks;
  int64_t sparePicks = 2;     ///< That a prefill step has beyond maxBatch.
  bool joinsReplicas = false; ///< Its programs claim to have a collective on the batch axis.
};

/// Each group keeps the toy model's whole state in its own way, and all must agree at every token.
class FakeExecutor : public Executor {
public:
  struct Step {
    Phase phase;
    StepSizes padded;
  };

  explicit FakeExecutor(const FakeShape &shape);

  std::vector<Step> steps; ///< As they were queued.
  int64_t tokensRun = 0;
  std::vector<int64_t> highestPages; ///< That a step has written, by group.
  int32_t nanToken = -1;             ///< As on a GPU, it spoils the state of all of its run.
  int64_t errsOnceIn = 0;            ///< Unless 0, about one in so many picks is another token.
  int64_t failingStep = -1;          ///< `run` fails once this many steps have been queued.

  const Artifact &artifact() const override { return artifact_; }
  FakeDevice &device() override { return device_; }
  const std::filesystem::path &checkpointFolder() const override { return folder_; }
  DeviceAddress address(const BufferRef &buffer) const override;
  std::vector<PoolSize> pools() const override;
  StepSizes paddedSizes(Phase phase, const StepSizes &live) const override;
  Status run(Phase phase, const StepSizes &padded) override;
  void timeCommands(CommandTimer) override {}

private:
  /// A position of paged or windowed state, or the first of a page of state that is per sequence.
  struct Cell {
    int64_t token = 0;
    uint64_t state = 0; ///< After that token.
  };

  template <typename T = int32_t>
  T *array(StepRole role, size_t group = 0) const {
    return reinterpret_cast<T *>(stepArray(role, group));
  }
  bool isPerSequence(size_t group) const { return artifact_.stateGroups[group] == kPerSequence; }
  void checkLayout(Phase phase, const StepSizes &padded) const;
  void checkPagesOfSequences(size_t group, const StepSizes &padded) const;
  /// At that position of the row's sequence, through its block table.
  const Cell &cellAt(size_t group, int64_t row, int64_t position) const;
  uint64_t stateBefore(size_t group, int64_t row) const;
  void write(size_t group, int64_t index, const Cell &cell);
  /// Returns the state after each row.
  std::vector<uint64_t> advance(const StepSizes &padded);
  void checkWhatRowsRead(size_t group, int64_t begin, int64_t end, uint64_t lastState) const;
  void pick(int64_t index, int64_t row, uint64_t state);
  void execute(Phase phase, const StepSizes &padded);

  Artifact artifact_;
  MemoryPlan plan_;
  std::filesystem::path folder_;
  FakeDevice device_;
  std::vector<uint64_t> block_;
  std::vector<std::vector<Cell>> cells_; ///< By group.
};

} // namespace llmc::test
