// The collectives of a program, as both devices take them, and the count of what they move.
#pragma once

#include "kernels/abi/Routine.h"
#include "runtime/artifact/Mesh.h"

#include <map>
#include <set>
#include <span>

namespace llmc {

enum class Element : uint8_t { F32, BF16, F16, I32, F64, I64 };

constexpr int64_t byteSize(Element element) {
  constexpr int64_t kSizes[] = {4, 2, 2, 4, 8, 8};
  return kSizes[static_cast<int>(element)];
}

inline bool isCollective(const Launch &launch) {
  return launch.module == kLibrary && launch.name == kCollectiveCall;
}

/// CollectiveArguments that have been checked.
struct CollectiveCall {
  const std::byte *input = nullptr;
  std::byte *output = nullptr;
  CollectiveKind kind = CollectiveKind::AllReduce;
  AxisSet axes = 0;
  int64_t ranks = 1; ///< In the group.
  int64_t inputBytes = 0;
  Element element = Element::F32; ///< Of a reduction.

  static Result<CollectiveCall> read(std::span<const uint64_t> arguments, const Mesh &mesh);
};

/// Collectives that need one connection: a device may run those of two streams at once.
struct Channel {
  AxisSet axes = 0;
  int32_t stream = 0;
  auto operator<=>(const Channel &) const = default;
};

/// Stands for a stream in the channel on which stages hand values to each other.
inline constexpr int32_t kBetweenPrograms = -1;

/// What a rank sends to the rank in its place on a neighbouring stage, and receives from it, at
/// once. The other may do the two in separate calls.
struct StageExchange {
  int64_t stage = 0;
  std::vector<std::span<std::byte>> sent, received; ///< In the device's memory.
};

/// The kinds of collective that programs run on each channel.
using ChannelUses = std::map<Channel, std::set<CollectiveKind>>;

/// What one rank's collectives have moved, as collectiveBytes() counts it.
struct Traffic {
  struct Amount {
    int64_t calls = 0, bytes = 0;
  };
  std::map<std::pair<CollectiveKind, AxisSet>, Amount> amounts;

  void add(const CollectiveCall &call);
  void add(const StageExchange &exchange, const Mesh &mesh);
  void add(const Traffic &other);
};

} // namespace llmc
