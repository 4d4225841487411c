#include "tools/report/CollectiveReport.h"

#include "runtime/base/Quantities.h"

#include <nlohmann/json.hpp>

namespace llmc {

using Report = nlohmann::ordered_json;

std::vector<PredictedCollective> predictCollectives(const Artifact &artifact) {
  std::multimap<int32_t, const CollectiveNote *> notes;
  for (const CollectiveNote &note : artifact.collectives)
    notes.emplace(note.routine, &note);
  const bool trains = artifact.training.kind != TrainingKind::None;
  std::vector<PredictedCollective> predicted;
  for (const Phase phase : {trains ? Phase::Train : Phase::Decode, Phase::Update}) {
    const Program *program = artifact.program(phase);
    if (!program)
      continue;
    for (const Command &command : program->commands) {
      if (command.kind != Command::Kind::Dispatch)
        continue;
      const int64_t rows = program->largestStep().rows(command.rows);
      for (auto [entry, end] = notes.equal_range(command.routine); entry != end; ++entry)
        predicted.push_back({*entry->second, command, phase, rows * entry->second->bytesPerRow});
    }
  }
  return predicted;
}

Report describeCollectives(const Artifact &artifact) {
  Report list = Report::array();
  for (const auto &[note, command, phase, bytes] : predictCollectives(artifact))
    list.push_back({{"kind", nameOf(note.kind)},
                    {"axes", artifact.mesh.describe(note.axes)},
                    {"ranks", artifact.mesh.size(note.axes)},
                    {"bytes", bytes},
                    {"phase", nameOf(phase)},
                    {"scope", command.scope},
                    {"stream", command.stream},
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
