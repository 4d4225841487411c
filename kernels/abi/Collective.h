// The library call through which ranks exchange data. Both devices serve it.
#pragma once

#include <cstdint>
#include <string_view>

namespace llmc {

inline constexpr char kCollectiveCall[] = "collective";
/// The CUDA kernel that orders a call's parts. Like the call, it may write a weight.
inline constexpr char kInterleavePartsKernel[] = "interleave_parts";

enum class CollectiveKind : uint8_t {
  AllReduce,
  AllReduceMax,
  AllGather,
  ReduceScatter,
  AllToAll,
  Send, ///< From one stage to its neighbour. It comes between programs, and is no library call.
};

constexpr std::string_view nameOf(CollectiveKind kind) {
  constexpr std::string_view kNames[] = {"all_reduce",     "all_reduce_max", "all_gather",
                                         "reduce_scatter", "all_to_all",     "send"};
  return kNames[static_cast<int>(kind)];
}

/// A set of the mesh's prime axes, one bit each. The ranks that differ on these axes alone form a
/// group, in which they keep their order.
using AxisSet = uint32_t;

/// Parts lie one after another, in the order of the group's ranks.
struct CollectiveArguments {
  uint64_t input, output; ///< Equal only for an all-reduce.
  int64_t kind;           ///< A CollectiveKind.
  int64_t axes;           ///< An AxisSet.
  int64_t count;          ///< Elements in the input.
  int64_t elementBytes;   ///< Only a reduction looks at the type, and 8 bytes then mean f64.
  int64_t type;           ///< A DataType.
  int64_t offset;         ///< Bytes to skip at the start of both.
};

/// The size by which a collective is reported: that of the larger of its input and its output.
constexpr int64_t collectiveBytes(CollectiveKind kind, int64_t inputBytes, int64_t ranks) {
  return kind == CollectiveKind::AllGather ? inputBytes * ranks : inputBytes;
}

} // namespace llmc
