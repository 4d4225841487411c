#include "tools/report/Profile.h"

#include "runtime/base/Printable.h"
#include "runtime/report/Scope.h"
#include "tools/cli/terminal/Output.h"

#include <cmath>
#include <map>

namespace llmc {
namespace {

using Figures = nlohmann::ordered_json;

struct Tally {
  double calls = 0, flops = 0, bytes = 0, measured = 0, predicted = 0;

  void add(const Tally &other) {
    for (const auto sum :
         {&Tally::calls, &Tally::flops, &Tally::bytes, &Tally::measured, &Tally::predicted})
      this->*sum += other.*sum;
  }
};

struct PhaseTally {
  int64_t steps = 0;
  std::vector<Tally> commands;
};

Tally predict(const RoutineCost &cost, int64_t rows, Phase phase, const ProfiledLengths &lengths,
              const Roofline &roofline) {
  const bool decodes = phase == Phase::Decode;
  const double pairsPerRow =
      decodes ? visiblePositions(1, lengths.decoding, cost.window)
              : static_cast<double>(causalPairs(lengths.whole, cost.window)) / lengths.whole;
  Tally tally{.calls = 1,
              .flops = rows * (cost.flopsPerRow + cost.flopsPerPair * pairsPerRow),
              .bytes = cost.bytes(rows, decodes ? rows : 1) +
                       rows * (decodes ? pairsPerRow : 1) * cost.bytesPerPosition};
  tally.predicted = roofline.isKnown() ? roofline.seconds(tally.flops, tally.bytes) : NAN;
  return tally;
}

/// The scope itself, outside any layer.
std::string layerOf(const ScopeParts &scope) {
  if (scope.layer)
    return fmt::format("{}.{}", scope.stem, *scope.layer);
  return scope.rest.empty() ? "input" : scope.rest;
}

/// Tallies by name, in the order in which the names come.
class Groups {
public:
  void add(const std::string &name, const Tally &tally) {
    const auto [entry, isNew] = places_.try_emplace(name, groups_.size());
    if (isNew)
      groups_.emplace_back(name, Tally());
    groups_[entry->second].second.add(tally);
  }

  /// What tuning could win most from comes first.
  void sortByGap() {
    std::ranges::sort(groups_, {}, [](const auto &group) {
      return std::fmax(group.second.predicted, 0) - group.second.measured;
    });
  }

  Figures perStep(int64_t steps) const {
    Figures rows = Figures::array();
    for (const auto &[name, tally] : groups_)
      rows.push_back({{"name", name},
                      {"calls", std::llround(tally.calls / steps)},
                      {"measured_ms", 1000 * tally.measured / steps},
                      {"predicted_ms", 1000 * tally.predicted / steps},
                      {"flops", tally.flops / steps},
                      {"bytes", tally.bytes / steps}});
    return rows;
  }

private:
  std::vector<std::pair<std::string, Tally>> groups_;
  std::map<std::string, size_t> places_;
};

Figures summarize(const Artifact &artifact, const Program &program, const PhaseTally &tally) {
  Groups layers, kernels, all;
  for (size_t index = 0; index < program.commands.size(); ++index) {
    const Command &command = program.commands[index];
    if (command.kind == Command::Kind::Record || command.kind == Command::Kind::Wait)
      continue;
    const ScopeParts scope = splitScope(command.scope);
    layers.add(layerOf(scope), tally.commands[index]);
    kernels.add((scope.rest.empty() ? "" : scope.rest + ": ") +
                    (command.runsRoutine() ? artifact.routines[command.routine].name : "copy"),
                tally.commands[index]);
    all.add("total", tally.commands[index]);
  }
  kernels.sortByGap();
  return {{"steps", tally.steps},
          {"total", all.perStep(tally.steps)[0]},
          {"layers", layers.perStep(tally.steps)},
          {"kernels", kernels.perStep(tally.steps)}};
}

std::string formatRows(std::string_view title, const Figures &rows) {
  constexpr std::string_view kLine = "{:>7} {:>12} {:>12} {:>7} {:>9} {:>7}  {}\n";
  const auto number = [](double value, int decimals) {
    return std::isfinite(value) ? fmt::format("{:.{}f}", value, decimals) : "-";
  };
  std::string text =
      fmt::format(kLine, "calls", "measured ms", "predicted ms", "ratio", "GFLOP/s", "GB/s", title);
  for (const Figures &row : rows) {
    const double measured = row["measured_ms"], predicted = row["predicted_ms"];
    text += fmt::format(kLine, row["calls"].get<int64_t>(), number(measured, 3),
                        number(predicted, 3), number(measured / predicted, 1),
                        number(row["flops"].get<double>() / measured / 1e6, 1),
                        number(row["bytes"].get<double>() / measured / 1e6, 1),
                        printable(row["name"].get<std::string>()));
  }
  return text;
}

} // namespace

Result<Profile> profile(Executor &executor, const Roofline &roofline,
                        const ProfiledLengths &lengths, const std::function<Status()> &work) {
  const Artifact &artifact = executor.artifact();
  if (artifact.routineCosts.empty())
    return fail("--profile needs the costs of the artifact's kernels; compile the model again");
  if (!roofline.isKnown())
    printWarning("the limits of " + executor.device().name() +
                 " are unknown, so no time is predicted");
  std::map<Phase, PhaseTally> tallies;
  executor.timeCommands([&](Phase phase, const StepSizes &sizes, std::span<const double> seconds) {
    const std::vector<Command> &commands = artifact.program(phase)->commands;
    PhaseTally &tally = tallies[phase];
    ++tally.steps;
    tally.commands.resize(commands.size());
    for (size_t index = 0; index < commands.size(); ++index) {
      if (seconds[index] == 0)
        continue; // Its condition failed.
      const int64_t rows = sizes.rows(commands[index].rows);
      Tally once = predict(artifact.costOf(commands[index]), rows, phase, lengths, roofline);
      once.measured = seconds[index];
      tally.commands[index].add(once);
    }
  });
  const Status outcome = work();
  executor.timeCommands(nullptr);
  LLMC_TRY(outcome);

  Profile result{.isOfFirstStage = artifact.mesh.stages() > 1};
  for (const auto &[phase, tally] : tallies)
    result.phases[std::string(nameOf(phase))] =
        summarize(artifact, *artifact.program(phase), tally);
  return result;
}

void Profile::addTo(Figures &figures) const {
  if (!phases.empty())
    figures["profile"] = phases;
}

std::string Profile::format() const {
  std::string text;
  for (const auto &[phase, figures] : phases.items()) {
    Figures layers = figures["layers"];
    layers.push_back(figures["total"]);
    text += fmt::format("\n{} step{}, the mean of {}\n{}\n{}", phase,
                        isOfFirstStage ? " of the first stage" : "",
                        figures["steps"].get<int64_t>(), formatRows("layer", layers),
                        formatRows("kernel, widest gap first", figures["kernels"]));
  }
  return text;
}

} // namespace llmc
