// Carries out step orders on this rank's device.
#pragma once

#include "runtime/step/StepOrder.h"

namespace llmc {

/// Inputs and outputs pass through a pinned image of the device's block of step arrays. There is
/// one image more than there are stages, so that a step can be queued while each stage runs
/// another.
class StepRunner {
public:
  static Result<std::unique_ptr<StepRunner>> create(Executor &executor);
  ~StepRunner();

  /// Queues the step's inputs, the step, and the download of its outputs. It needs a free image.
  Status submit(std::span<const std::byte> order);
  /// Waits for the earliest step in flight, and replaces `reply` with its outputs.
  Status collect(Message &reply);
  /// Waits for the device, and forgets every step.
  Status reset();

private:
  struct Image {
    std::unique_ptr<Allocation> memory;
    std::unique_ptr<Fence> fence;
    std::array<ByteRange, 2> outputs;

    std::byte *bytes() const { return reinterpret_cast<std::byte *>(memory->address()); }
  };

  explicit StepRunner(Executor &executor)
      : executor_(executor), images_(executor.artifact().mesh.stages() + 1) {}

  Status copyPage(const PageCopy &copy);

  Executor &executor_;
  std::vector<Image> images_;
  size_t submitted_ = 0, collected_ = 0;
};

} // namespace llmc
