// One replica's step as a message, so that any rank can run what rank 0 has planned.
#pragma once

#include "runtime/executor/Executor.h"

#include <cstring>

namespace llmc {

/// Offsets into the block of step buffers.
struct ByteRange {
  int64_t begin = 0, end = 0;
  int64_t size() const { return end - begin; }
  auto operator<=>(const ByteRange &) const = default;
};

/// Where the step buffers lie in their block. It is the same on every rank.
class StepLayout {
public:
  explicit StepLayout(const Executor &executor) {
    for (int buffer = 0; buffer < kStepBufferCount; ++buffer)
      offsets_[buffer] =
          executor.address(static_cast<StepBuffer>(buffer)) - executor.address(StepBuffer::Tokens);
    bytes_ = offset(StepBuffer::Logprobs) + executor.bytes(StepBuffer::Logprobs);
  }

  int64_t offset(StepBuffer buffer) const { return offsets_[static_cast<int>(buffer)]; }
  /// Up to the end of the last buffer that serving uses.
  int64_t bytes() const { return bytes_; }
  template <typename T>
  ByteRange rangeOf(StepBuffer buffer, int64_t begin, int64_t end) const {
    const int64_t size = sizeof(T);
    return {offset(buffer) + begin * size, offset(buffer) + end * size};
  }

private:
  std::array<int64_t, kStepBufferCount> offsets_{};
  int64_t bytes_;
};

using Message = std::vector<std::byte>;

struct PageCopy {
  int32_t destination = 0, source = 0;
};

/// An order is this, then its PageCopy entries, then a patch of the step's inputs. The reply is a
/// patch of its outputs. A patch is any number of ByteRange entries, each followed by its bytes.
struct StepOrder {
  Phase phase = Phase::Prefill;
  StepSizes padded;
  std::array<ByteRange, 2> outputs; ///< Either may be empty.
  int64_t pageCopies = 0;
};

template <typename T>
void append(Message &message, const T &value) {
  const std::span bytes = std::as_bytes(std::span(&value, 1));
  message.insert(message.end(), bytes.begin(), bytes.end());
}

/// Takes a value off the front of `rest`.
template <typename T>
T take(std::span<const std::byte> &rest) {
  T value;
  assert(rest.size() >= sizeof value);
  std::memcpy(&value, rest.data(), sizeof value);
  rest = rest.subspan(sizeof value);
  return value;
}

inline void appendToPatch(Message &patch, const ByteRange &range, const std::byte *image) {
  append(patch, range);
  patch.insert(patch.end(), image + range.begin, image + range.end);
}

/// Takes a range off the front of `patch`, and writes its bytes into `image`.
inline ByteRange applyFromPatch(std::span<const std::byte> &patch, std::byte *image) {
  const auto range = take<ByteRange>(patch);
  std::memcpy(image + range.begin, patch.data(), range.size());
  patch = patch.subspan(range.size());
  return range;
}

} // namespace llmc
