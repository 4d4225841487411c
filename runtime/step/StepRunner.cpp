#include "runtime/step/StepRunner.h"

namespace llmc {

Result<std::unique_ptr<StepRunner>> StepRunner::create(Executor &executor) {
  std::unique_ptr<StepRunner> runner(new StepRunner(executor));
  for (Image &image : runner->images_) {
    LLMC_ASSIGN(image.memory, executor.device().allocatePinned(StepLayout(executor).bytes()));
    LLMC_ASSIGN(image.fence, executor.device().makeFence());
  }
  return runner;
}

// The device may still be using the images. A failure here has nobody left to hear of it.
StepRunner::~StepRunner() { static_cast<void>(executor_.device().synchronize()); }

Status StepRunner::copyPage(const PageCopy &copy) {
  const std::vector<StateBuffer> &states = executor_.artifact().states;
  for (int64_t index = 0; index < std::ssize(states); ++index) {
    const DeviceAddress pages = executor_.address({BufferRef::Space::State, index});
    if (const int64_t bytes = states[index].pageBytes; states[index].group == copy.group)
      LLMC_TRY(executor_.device().copy(pages + copy.destination * bytes,
                                       pages + copy.source * bytes, bytes));
  }
  return {};
}

Status StepRunner::submit(std::span<const std::byte> order) {
  assert(submitted_ - collected_ < images_.size());
  Image &image = images_[submitted_ % images_.size()];
  Device &device = executor_.device();
  const DeviceAddress block = executor_.stepArray(StepRole::Tokens);

  const auto step = take<StepOrder>(order);
  for (int64_t index = 0; index < step.pageCopies; ++index) {
    LLMC_TRY(copyPage(take<PageCopy>(order)));
  }
  while (!order.empty()) {
    const ByteRange range = applyFromPatch(order, image.bytes());
    LLMC_TRY(device.upload(block + range.begin, image.bytes() + range.begin, range.size()));
  }
  LLMC_TRY(executor_.run(step.phase, step.padded));
  image.outputs = step.outputs;
  for (const ByteRange &range : image.outputs)
    if (range.size() > 0)
      LLMC_TRY(device.download(image.bytes() + range.begin, block + range.begin, range.size()));
  LLMC_TRY(image.fence->record());
  ++submitted_;
  return {};
}

Status StepRunner::collect(Message &reply) {
  assert(collected_ < submitted_);
  const Image &image = images_[collected_++ % images_.size()];
  LLMC_TRY(image.fence->wait());
  reply.clear();
  for (const ByteRange &range : image.outputs)
    if (range.size() > 0)
      appendToPatch(reply, range, image.bytes());
  return {};
}

Status StepRunner::reset() {
  collected_ = submitted_;
  return executor_.device().synchronize();
}

} // namespace llmc
