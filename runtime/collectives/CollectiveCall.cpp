#include "runtime/collectives/CollectiveCall.h"

#include <cstring>

namespace llmc {
namespace {

Result<Element> elementOf(const CollectiveWords &words) {
  if (words.elementBytes == byteSize(Element::F64))
    return Element::F64;
  for (const auto &[type, element] : {std::pair{DataType::F32, Element::F32},
                                      {DataType::BF16, Element::BF16},
                                      {DataType::F16, Element::F16},
                                      {DataType::I32, Element::I32}})
    if (words.type == static_cast<int64_t>(type) && words.elementBytes == byteSize(type))
      return element;
  return fail("a collective cannot reduce {}-byte elements of type {}", words.elementBytes,
              words.type);
}

} // namespace

Result<CollectiveCall> CollectiveCall::read(std::span<const uint64_t> given, const Mesh &mesh) {
  constexpr int64_t kMaxElementBytes = 16, kMaxCount = int64_t{1} << 42;
  CollectiveWords words{};
  if (given.size_bytes() != sizeof words)
    return fail("a collective takes {} words, not {}", sizeof words / sizeof given[0],
                given.size());
  std::memcpy(&words, given.data(), sizeof words);
  if (words.kind < 0 || words.kind > static_cast<int64_t>(CollectiveKind::AllToAll))
    return fail("there is no collective of kind {}", words.kind);
  if (words.axes < 1 || words.axes > mesh.allAxes())
    return fail("a collective runs on the set of axes {}, and the mesh has sets from 1 to {}",
                words.axes, mesh.allAxes());
  if (words.count < 0 || words.count > kMaxCount || words.elementBytes < 1 ||
      words.elementBytes > kMaxElementBytes)
    return fail("a collective cannot move {} elements of {} bytes", words.count,
                words.elementBytes);

  CollectiveCall call{.input = reinterpret_cast<const std::byte *>(words.input + words.offset),
                      .output = reinterpret_cast<std::byte *>(words.output + words.offset),
                      .kind = static_cast<CollectiveKind>(words.kind),
                      .axes = static_cast<AxisSet>(words.axes),
                      .inputBytes = words.count * words.elementBytes};
  call.ranks = mesh.size(call.axes);
  const bool scatters =
      call.kind == CollectiveKind::ReduceScatter || call.kind == CollectiveKind::AllToAll;
  if (scatters && words.count % call.ranks != 0)
    return fail("{} cannot share {} elements evenly among {} ranks", nameOf(call.kind), words.count,
                call.ranks);
  if (call.kind != CollectiveKind::AllGather && call.kind != CollectiveKind::AllToAll) {
    LLMC_ASSIGN(call.element, elementOf(words));
  }
  return call;
}

void Traffic::add(const CollectiveCall &call) {
  Amount &amount = amounts[{call.kind, call.axes}];
  ++amount.calls;
  amount.bytes += collectiveBytes(call.kind, call.inputBytes, call.ranks);
}

void Traffic::add(const Traffic &other) {
  for (const auto &[key, amount] : other.amounts) {
    amounts[key].calls += amount.calls;
    amounts[key].bytes += amount.bytes;
  }
}

} // namespace llmc
