// One replica's step as a message, so that any rank can run what rank 0 has planned.
#pragma once

#include "runtime/executor/Executor.h"
#include "runtime/state/StateStore.h"

#include <cstring>

namespace llmc {

/// Offsets into the block of step arrays.
struct ByteRange {
  int64_t begin = 0, end = 0;
  int64_t size() const { return end - begin; }
  auto operator<=>(const ByteRange &) const = default;
};

/// Where the step arrays lie in their block. It is the same on every rank.
class StepLayout {
public:
  explicit StepLayout(const Executor &executor)
      : offsets_(kStepRoleNames.size() * groupsOf(executor), kAbsent), groups_(groupsOf(executor)) {
    for (const auto [role, group] : executor.artifact().stepArrays)
      offsets_[placeOf(role, group)] =
          executor.stepArray(role, group) - executor.stepArray(StepRole::Tokens);
    bytes_ = offset(StepRole::Logprobs) + executor.artifact().stepArrayBytes(StepRole::Logprobs);
  }

  bool has(StepRole role, size_t group = 0) const { return offset(role, group) != kAbsent; }
  int64_t offset(StepRole role, size_t group = 0) const { return offsets_[placeOf(role, group)]; }
  /// Up to the end of the last array that serving uses.
  int64_t bytes() const { return bytes_; }

  /// Of elements that have `size` bytes.
  ByteRange rangeOf(StepRole role, size_t group, int64_t begin, int64_t end,
                    int64_t size = 4) const {
    return {offset(role, group) + begin * size, offset(role, group) + end * size};
  }

private:
  static constexpr int64_t kAbsent = -1;

  static size_t groupsOf(const Executor &executor) {
    return std::max<size_t>(executor.artifact().stateGroups.size(), 1);
  }
  size_t placeOf(StepRole role, size_t group) const {
    return static_cast<size_t>(role) * groups_ + group;
  }

  std::vector<int64_t> offsets_;
  size_t groups_;
  int64_t bytes_;
};

using Message = std::vector<std::byte>;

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
