#include "tools/report/CollectiveReport.h"

#include "runtime/base/Quantities.h"
#include "tools/report/StepOutline.h"

#include <nlohmann/json.hpp>

namespace llmc {

using Report = nlohmann::ordered_json;

std::vector<PredictedCollective> predictCollectives(const Artifact &artifact) {
  std::multimap<int32_t, const CollectiveNote *> notes;
  for (const CollectiveNote &note : artifact.collectives)
    notes.emplace(note.routine, &note);
  std::vector<PredictedCollective> predicted;
  for (const Program *program : programsOfStep(artifact)) {
    const StepSizes most = program->largestStep();
    for (const Command &command : program->commands) {
      if (command.kind != Command::Kind::Dispatch)
        continue;
      for (auto [entry, end] = notes.equal_range(command.routine); entry != end; ++entry)
        predicted.push_back({*entry->second, *program, command.scope, command.stream,
                             most.rows(command.rows) * entry->second->bytesPerRow});
    }
    const CollectiveNote send{.kind = CollectiveKind::Send,
                              .axes = artifact.mesh.axesNamed(kStageAxis),
                              .cause = causeOfSend(program->direction())};
    for (const Transfer &transfer : program->sent)
      predicted.push_back({send, *program, "", 0, most.rows(transfer.rows) * transfer.rowBytes});
  }
  return predicted;
}

Traffic trafficOfAllStages(const Device &device) {
  struct Entry {
    CollectiveKind kind;
    AxisSet axes;
    Traffic::Amount amount;
  };
  const Ranks &ranks = device.ranks();
  const AxisSet stages = ranks.mesh().axesNamed(kStageAxis);
  Traffic total;
  for (int64_t stage = 0; stage < ranks.mesh().stages(); ++stage) {
    std::vector<Entry> entries;
    for (const auto &[key, amount] : device.traffic().amounts)
      entries.push_back({key.first, key.second, amount});
    entries.resize(
        ranks.reduced(stages, Reduction::Max, stage == ranks.stage() ? std::ssize(entries) : 0));
    ranks.broadcast(stages, std::as_writable_bytes(std::span(entries)), stage);
    for (const auto &[kind, axes, amount] : entries)
      total.add(Traffic{{{{kind, axes}, amount}}});
  }
  return total;
}

Report describeCollectives(const Artifact &artifact) {
  Report list = Report::array();
  for (const auto &[note, program, scope, stream, bytes] : predictCollectives(artifact))
    list.push_back({{"kind", nameOf(note.kind)},
                    {"axes", artifact.mesh.describe(note.axes)},
                    {"ranks", artifact.mesh.size(note.axes)},
                    {"bytes", bytes},
                    {"phase", nameOf(program.phase)},
                    {"stage", program.stage},
                    {"scope", scope},
                    {"stream", stream},
                    {"cause", note.cause}});
  return list;
}

Report describeTraffic(const Traffic &before, const Traffic &after, const Mesh &mesh,
                       int64_t steps) {
  Report list = Report::array();
  for (const auto &[key, total] : after.amounts) {
    const auto found = before.amounts.find(key);
    const Traffic::Amount earlier =
        found == before.amounts.end() ? Traffic::Amount() : found->second;
    if (total.calls > earlier.calls)
      list.push_back({{"kind", nameOf(key.first)},
                      {"axes", mesh.describe(key.second)},
                      {"calls", (total.calls - earlier.calls) / steps},
                      {"bytes", (total.bytes - earlier.bytes) / steps}});
  }
  return list;
}

std::string summarizeTraffic(const Report &traffic) {
  int64_t calls = 0, bytes = 0;
  for (const Report &entry : traffic) {
    calls += entry["calls"].get<int64_t>();
    bytes += entry["bytes"].get<int64_t>();
  }
  return fmt::format("{} collectives of {} in all", calls, describeBytes(bytes));
}

} // namespace llmc
