#include "tools/cli/Tune.h"

#include "kernels/cuda/plan/HopperLibraries.h"
#include "runtime/artifact/TuningFile.h"
#include "runtime/tune/Tuner.h"
#include "tools/cli/terminal/Output.h"

namespace llmc {
namespace {

namespace fs = std::filesystem;

std::string describe(const SettledChoice &settled) {
  const int64_t first = settled.choice.firstRow, last = settled.lastMeasuredRow;
  std::string times;
  for (const auto &[value, seconds] : settled.times)
    times += fmt::format("  {}: {}", value,
                         seconds ? fmt::format("{:.1f} us", *seconds * 1e6) : "wrong results");
  const auto &[value, seconds] = settled.times[settled.winner];
  const std::string outcome =
      settled.winner == 0
          ? fmt::format("keeps {}", value)
          : fmt::format("takes {}, {:.2f}x", value, *settled.times[0].second / *seconds);
  return fmt::format("  {:<15} {:<24} {:<18}{}\n",
                     first == last ? fmt::format("rows {}", first)
                                   : fmt::format("rows {}-{}", first, last),
                     settled.choice.name, outcome, times);
}

std::string describeAsJson(const std::string &problem, const SettledChoice &settled) {
  std::string times;
  for (const auto &[value, seconds] : settled.times)
    times += fmt::format(R"({}{{"value": {}, "seconds": {}}})", times.empty() ? "" : ", ", value,
                         seconds ? fmt::format("{:.4g}", *seconds) : "null");
  return fmt::format(R"({{"problem": {}, "choice": {}, "rows": [{}, {}], "usual": {}, )"
                     R"("winner": {}, "candidates": [{}]}})"
                     "\n",
                     jsonString(problem), jsonString(settled.choice.name), settled.choice.firstRow,
                     settled.lastMeasuredRow, settled.choice.usual,
                     settled.times[settled.winner].first, times);
}

/// Where the winners go. Only the cache's own file is replaced when it cannot be read.
class RecordFile {
public:
  explicit RecordFile(const std::string &named)
      : path_(named.empty() ? defaultTuningFile() : fs::path(named)), isCache_(named.empty()) {}

  const fs::path &path() const { return path_; }

  /// Reads the file afresh, since another run may have added to it.
  Status add(std::optional<TuningRecord> record) const {
    if (path_.empty())
      return fail("there is no cache folder; set LLMC_CACHE, or name a file with -o");
    std::error_code ignored;
    if (isCache_)
      fs::create_directories(path_.parent_path(), ignored);
    std::vector<TuningRecord> records;
    if (fs::is_regular_file(path_, ignored) && !fs::is_empty(path_, ignored)) {
      Result<std::vector<TuningRecord>> stored = readTuningFile(path_);
      if (stored.ok())
        records = *std::move(stored);
      else if (isCache_)
        printWarning(stored.status().message() + "; replacing it");
      else
        return fail("{}; remove it, or name another file with -o", stored.status().message());
    }
    if (record)
      addRecord(records, *std::move(record));
    return writeTuningFile(path_, records);
  }

private:
  fs::path path_;
  bool isCache_;
};

Result<std::vector<OpenProblem>> listProblems(const Artifact &artifact, const TuneOptions &options,
                                              const KernelLibrary &library) {
  std::vector<OpenProblem> problems;
  for (const TunableProblem &listed : artifact.tunableProblems) {
    if (listed.text.find(options.only) == std::string::npos)
      continue;
    std::optional<OpenProblem> problem = parseProblem(listed.text, library);
    if (!problem)
      return fail("{} has a problem that this llmc does not know, '{}'; compile it again",
                  options.artifact, listed.text);
    prepareForTrials(*problem, listed.maxRows, artifact.maxBatch);
    problems.push_back(*std::move(problem));
  }
  if (problems.empty() && !options.only.empty())
    return fail("none of the {} problems of {} has '{}' in its description; `inspect` lists them",
                artifact.tunableProblems.size(), options.artifact, options.only);
  return problems;
}

/// Records are kept under the artifact's architecture, so the device must be one that runs it.
Result<std::unique_ptr<Device>> openDeviceFor(const Artifact &artifact) {
  LLMC_ASSIGN(auto device, openCudaDevice());
  LLMC_TRY(device->loadCode(artifact.modules, artifact.architecture));
  return device;
}

} // namespace

Status tune(const TuneOptions &options) {
  LLMC_ASSIGN(const Artifact artifact, readArtifact(options.artifact));
  if (artifact.target == Target::Cpu) {
    // A compile may go on to name the file.
    if (!options.output.empty())
      LLMC_TRY(RecordFile(options.output).add(std::nullopt));
    printNote("there is nothing to tune on the CPU: its kernels pick their methods as they run");
    return {};
  }
  LLMC_ASSIGN(const auto device, openDeviceFor(artifact).within(options.artifact));
  const int capability = std::stoi(artifact.architecture.substr(std::size("sm")));
  const auto library = artifact.architecture == kHopperArchitecture
                           ? makeHopperKernelLibrary()
                           : makeCudaKernelLibrary(capability);
  LLMC_ASSIGN(const std::vector<OpenProblem> problems, listProblems(artifact, options, *library));
  const RecordFile file(options.output);
  // It is better to hear now that the file cannot be written.
  LLMC_TRY(file.add(std::nullopt));

  printNote(fmt::format("measuring {} of {} kernel problems on {}", problems.size(),
                        artifact.tunableProblems.size(), device->name()));
  TunerOptions how{.secondsEach = static_cast<double>(options.milliseconds) / 1e3};
  // A small model does stay in the caches.
  how.streamedBytes = std::min(how.streamedBytes, artifact.streamedWeightBytes);
  Tuner tuner(*device, *library, capability, how);
  tuner.compileAhead(problems);

  int64_t choices = 0, changed = 0, wrong = 0;
  for (const OpenProblem &problem : problems) {
    const std::string text = textOf(problem);
    if (!options.json)
      printResult(text + "\n");
    const auto report = [&](const SettledChoice &settled) {
      printResult(options.json ? describeAsJson(text, settled) : describe(settled));
      ++choices;
      changed += settled.winner > 0 ? 1 : 0;
      wrong += std::ranges::count_if(settled.times, [](auto &each) { return !each.second; });
    };
    LLMC_ASSIGN(Answers answers, tuner.tune(problem, report).within(text));
    // An interrupted run keeps the problems that it finished.
    LLMC_TRY(file.add(TuningRecord{artifact.architecture, std::string(kernelFingerprint()), text,
                                   device->name(), std::move(answers)}));
  }
  printNote(fmt::format(
      "{} of {} choices differ from the usual; recorded in {}. Compile again{} to "
      "use them.",
      changed, choices, file.path().string(), options.output.empty() ? "" : " with --tuning"));
  if (wrong > 0)
    return fail("{} candidates gave wrong results and were passed over; this is a fault in llmc",
                wrong);
  return {};
}

} // namespace llmc
