// Carries out step orders on this rank's device.
#pragma once

#include "runtime/step/StepOrder.h"

namespace llmc {

/// Inputs and outputs pass through a pinned image of the device's block of step arrays. There are
/// two images, so that one step can be queued while another runs.
class StepRunner {
public:
  static Result<std::unique_ptr<StepRunner>> create(Executor &executor);
  ~StepRunner();

  /// Queues the step's inputs, the step, and the download of its outputs. At most one other step
  /// may be in flight.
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

  explicit StepRunner(Executor &executor) : executor_(executor) {}

  Status copyPage(const PageCopy &copy);

  Executor &executor_;
  std::array<Image, 2> images_;
  size_t submitted_ = 0, collected_ = 0;
};

} // namespace llmc
