#include "runtime/executor/NonFinite.h"

#include "runtime/artifact/MemoryPlan.h"
#include "runtime/checkpoint/Convert.h"

#include <cmath>

namespace llmc {
namespace {

const std::string &tensorOf(const Weight &weight, int64_t row) {
  for (const WeightPiece &piece : weight.pieces)
    for (int64_t group = 0; group < piece.groups; ++group)
      if (const int64_t offset = row - piece.firstRow - group * piece.groupStride;
          offset >= 0 && offset % piece.rowStride == 0 &&
          offset / piece.rowStride < piece.rowsPerGroup)
        return piece.tensor;
  return weight.pieces.front().tensor;
}

/// The cache buffers in the order in which a step fills them, each with the scope that does.
std::vector<std::pair<int64_t, std::string>> cacheWriters(const Artifact &artifact) {
  std::vector<std::pair<int64_t, std::string>> writers;
  std::vector<bool> listed(artifact.states.size());
  for (const Command &command : artifact.programs.front().commands)
    for (const BufferRef &operand : command.operands)
      if (operand.space == BufferRef::Space::State && !listed[operand.index]) {
        listed[operand.index] = true;
        writers.emplace_back(operand.index, command.scope);
      }
  return writers;
}

std::span<const int32_t> pagesIn(const PagesByGroup &pages, const StateBuffer &state) {
  return state.group < std::ssize(pages) ? std::span(pages[state.group])
                                         : std::span<const int32_t>();
}

} // namespace

Result<int64_t> NonFiniteFinder::findIn(DeviceAddress address, DataType type, int64_t count) const {
  constexpr int64_t kChunk = 1 << 20;
  std::vector<std::byte> stored(std::min(count, kChunk) * byteSize(type));
  std::vector<float> values;
  for (int64_t first = 0; first < count; first += kChunk) {
    values.resize(std::min(count - first, kChunk));
    LLMC_TRY(executor_.device().download(stored.data(), address + first * byteSize(type),
                                         std::ssize(values) * byteSize(type)));
    LLMC_TRY(executor_.device().synchronize());
    convertFloats(type, stored.data(), DataType::F32, values.data(), std::ssize(values));
    const auto found = std::ranges::find_if(values, [](float x) { return !std::isfinite(x); });
    if (found != values.end())
      return first + (found - values.begin());
  }
  return -1;
}

Result<std::string> NonFiniteFinder::findInWeights() const {
  const Artifact &artifact = executor_.artifact();
  const MemoryPlan plan(artifact);
  for (int64_t index = 0; index < std::ssize(artifact.weights); ++index) {
    const Weight &weight = artifact.weights[index];
    // A quantized row shows it in its scale, which only the last of several shards has.
    const bool quantized = isQuantized(weight.type);
    if (!plan.usedWeights[index] || (quantized && weight.shards > 1))
      continue;
    const DeviceAddress start = executor_.address({BufferRef::Space::Weight, index});
    if (const Encoding encoding = weight.encoding(); encoding.isGrouped()) {
      const StripLayout layout(encoding, weight.columns);
      const DataType type = encoding.grouping.scaleType;
      for (int64_t row = 0; row < weight.rows; row += kStripRows) {
        LLMC_ASSIGN(const int64_t found, findIn(start + row / kStripRows * layout.bytes, type,
                                                layout.subScalesAt / byteSize(type)));
        if (found >= 0)
          return tensorOf(weight, row + found % kStripRows);
      }
      continue;
    }
    LLMC_ASSIGN(const int64_t found, quantized
                                         ? findIn(start + scalesOffset(weight.rows, weight.columns),
                                                  DataType::F32, weight.rows)
                                         : findIn(start, weight.type, weight.shardElements()));
    if (found >= 0)
      return tensorOf(weight, quantized ? found : found / weight.columns);
  }
  return std::string();
}

/// Such a value spreads to every later layer, so the first cache that has one comes just after its
/// start. A page's unused entries hold zeros or another sequence's sound values.
Result<std::string> NonFiniteFinder::findInCache(const PagesByGroup &pages) const {
  const Artifact &artifact = executor_.artifact();
  std::string lastSound;
  for (const auto &[buffer, scope] : cacheWriters(artifact)) {
    const StateBuffer &state = artifact.states[buffer];
    // Among codes it shows only in the scales, and an artifact does not say where those lie.
    if (isQuantized(state.type))
      continue;
    const bool isRecurrent = artifact.stateGroups[state.group].kind == StateKind::PerSequence;
    const std::string name =
        fmt::format("the {} of {}", isRecurrent ? "state" : "keys and values", scope);
    const DeviceAddress start = executor_.address({BufferRef::Space::State, buffer});
    for (const int32_t page : pagesIn(pages, state)) {
      LLMC_ASSIGN(const int64_t found, findIn(start + page * state.pageBytes, state.type,
                                              state.pageBytes / byteSize(state.type)));
      if (found >= 0)
        return fmt::format("it began before {}{}", name,
                           lastSound.empty() || lastSound == name ? ""
                                                                  : ", and after " + lastSound);
    }
    lastSound = name;
  }
  return pages.empty() || lastSound.empty() ? "" : "it began after " + lastSound;
}

Status NonFiniteFinder::clear(const PagesByGroup &pages) const {
  const std::vector<StateBuffer> &states = executor_.artifact().states;
  for (int64_t buffer = 0; buffer < std::ssize(states); ++buffer)
    for (const int64_t bytes = states[buffer].pageBytes;
         const int32_t page : pagesIn(pages, states[buffer]))
      LLMC_TRY(executor_.device().zero(
          executor_.address({BufferRef::Space::State, buffer}) + page * bytes, bytes));
  return {};
}

Status NonFiniteFinder::explain(int64_t position, const PagesByGroup &held,
                                const PagesByGroup &freed) {
  std::string message = fmt::format("the logits at position {} are not finite", position);
  LLMC_ASSIGN(const std::string place, findInCache(held).within(message));
  LLMC_TRY(clear(freed).within(message));
  if (!place.empty())
    message += ": " + place;
  if (!weight_) {
    LLMC_ASSIGN(weight_, findInWeights().within(message));
  }
  if (!weight_->empty())
    message +=
        fmt::format("; {} holds NaN or infinity, so fetch or save those weights again", *weight_);
  else if (executor_.artifact().dataType == DataType::F16)
    message += "; f16 overflows above 65504, so compile with --dtype bf16 or f32";
  else if (executor_.artifact().mesh.ranks() > 1)
    message += "; only the first rank's weights and cache were searched, so run on one rank to "
               "learn more";
  else
    message += "; the weights are finite, so look there for an overflow, a division by zero, "
               "or a root or logarithm outside its domain";
  return Status::failure(message).as(ErrorKind::NotFinite);
}

} // namespace llmc
