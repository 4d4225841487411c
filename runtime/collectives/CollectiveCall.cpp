#include "runtime/collectives/CollectiveCall.h"

#include <cstring>

namespace llmc {
namespace {

Result<Element> elementOf(const CollectiveArguments &arguments) {
  if (arguments.elementBytes == byteSize(Element::F64))
    return Element::F64;
  for (const auto &[type, element] : {std::pair{DataType::F32, Element::F32},
                                      {DataType::BF16, Element::BF16},
                                      {DataType::F16, Element::F16},
                                      {DataType::I32, Element::I32}})
    if (arguments.type == static_cast<int64_t>(type) && arguments.elementBytes == byteSize(type))
      return element;
  return fail("a collective cannot reduce {}-byte elements of type {}", arguments.elementBytes,
              arguments.type);
}

} // namespace

Result<CollectiveCall> CollectiveCall::read(std::span<const uint64_t> given, const Mesh &mesh) {
  constexpr int64_t kMaxElementBytes = 16, kMaxCount = int64_t{1} << 42;
  CollectiveArguments arguments{};
  if (given.size_bytes() != sizeof arguments)
    return fail("a collective takes {} arguments, not {}", sizeof arguments / sizeof given[0],
                given.size());
  std::memcpy(&arguments, given.data(), sizeof arguments);
  if (arguments.kind < 0 || arguments.kind > static_cast<int64_t>(CollectiveKind::AllToAll))
    return fail("there is no collective of kind {}", arguments.kind);
  if (arguments.axes < 1 || arguments.axes > mesh.allAxes())
    return fail("a collective runs on the set of axes {}, and the mesh has sets from 1 to {}",
                arguments.axes, mesh.allAxes());
  if (arguments.count < 0 || arguments.count > kMaxCount || arguments.elementBytes < 1 ||
      arguments.elementBytes > kMaxElementBytes)
    return fail("a collective cannot move {} elements of {} bytes", arguments.count,
                arguments.elementBytes);

  CollectiveCall call{.input =
                          reinterpret_cast<const std::byte *>(arguments.input + arguments.offset),
                      .output = reinterpret_cast<std::byte *>(arguments.output + arguments.offset),
                      .kind = static_cast<CollectiveKind>(arguments.kind),
                      .axes = static_cast<AxisSet>(arguments.axes),
                      .inputBytes = arguments.count * arguments.elementBytes};
  call.ranks = mesh.size(call.axes);
  const bool scatters =
      call.kind == CollectiveKind::ReduceScatter || call.kind == CollectiveKind::AllToAll;
  if (scatters && arguments.count % call.ranks != 0)
    return fail("{} cannot share {} elements evenly among {} ranks", nameOf(call.kind),
                arguments.count, call.ranks);
  if (call.kind != CollectiveKind::AllGather && call.kind != CollectiveKind::AllToAll) {
    LLMC_ASSIGN(call.element, elementOf(arguments));
  }
  return call;
}

void Traffic::add(const CollectiveCall &call) {
  Amount &amount = amounts[{call.kind, call.axes}];
  ++amount.calls;
  amount.bytes += collectiveBytes(call.kind, call.inputBytes, call.ranks);
}

void Traffic::add(const StageExchange &exchange, const Mesh &mesh) {
  for (const std::span<std::byte> bytes : exchange.sent)
    add({.kind = CollectiveKind::Send,
         .axes = mesh.axesNamed(kStageAxis),
         .inputBytes = std::ssize(bytes)});
}

void Traffic::add(const Traffic &other) {
  for (const auto &[key, amount] : other.amounts) {
    amounts[key].calls += amount.calls;
    amounts[key].bytes += amount.bytes;
  }
}

} // namespace llmc
