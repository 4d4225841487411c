#include "runtime/executor/StageLink.h"

namespace llmc {

std::vector<std::span<std::byte>> StageLink::locate(const std::vector<Transfer> &transfers,
                                                    const StepSizes &sizes, int64_t pass) const {
  std::vector<std::span<std::byte>> buffers;
  buffers.reserve(transfers.size());
  for (const auto &[buffer, rows, rowBytes] : transfers)
    buffers.emplace_back(reinterpret_cast<std::byte *>(memory_.address(buffer, pass)),
                         sizes.rows(rows) * rowBytes);
  return buffers;
}

Status StageLink::flush() {
  const StageExchange buffers = std::exchange(pending_, {});
  return buffers.sent.empty() && buffers.received.empty() ? Status() : device_.exchange(buffers);
}

Status StageLink::receive(const Program &program, const StepSizes &sizes, int64_t pass) {
  const int64_t source = program.stage - program.direction();
  if (pending_.stage != source)
    LLMC_TRY(flush());
  pending_.stage = source;
  pending_.received = locate(program.received, sizes, pass);
  return flush();
}

Status StageLink::send(const Program &program, const StepSizes &sizes, int64_t pass) {
  pending_ = {program.stage + program.direction(), locate(program.sent, sizes, pass)};
  return program.phase == Phase::Train || program.phase == Phase::Backward ? Status() : flush();
}

} // namespace llmc
