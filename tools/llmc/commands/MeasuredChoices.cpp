#include "tools/llmc/commands/MeasuredChoices.h"

#include "kernels/tuning/ProblemText.h"
#include "tools/cli/terminal/Output.h"

namespace llmc {

Result<std::vector<TuningRecord>> loadMeasuredChoices(const std::string &flag) {
  if (!flag.empty() && flag != "none")
    return readTuningFile(flag);
  if (std::error_code ignored; flag.empty() && exists(defaultTuningFile(), ignored)) {
    Result<std::vector<TuningRecord>> records = readTuningFile(defaultTuningFile());
    if (records.ok())
      return records;
    printWarning(records.status().message() + "; compiling without it");
  }
  return std::vector<TuningRecord>();
}

void noteMeasuredChoices(const std::string &flag, const std::vector<TuningRecord> &records,
                         const Artifact &artifact) {
  const std::vector<TunableProblem> &problems = artifact.tunableProblems;
  const std::string file = flag.empty() ? defaultTuningFile().string() : flag;
  const bool isNamed = !flag.empty() && flag != "none";
  const auto isStale = [&](const TuningRecord &record) {
    return record.architecture == artifact.architecture && record.kernels != kernelFingerprint() &&
           std::ranges::count(problems, record.problem, &TunableProblem::text) > 0;
  };
  if (const auto tuned = std::ranges::count_if(problems, &TunableProblem::tuned); tuned > 0)
    printNote(fmt::format("{} of {} kernel problems take measured choices from {}", tuned,
                          problems.size(), file));
  else if (std::ranges::any_of(records, isStale))
    printWarning(fmt::format("{} was measured with other kernels than this llmc has, so it is not "
                             "used; run `llmc tune` again",
                             file));
  else if (isNamed && artifact.target == Target::Cpu)
    printNote(fmt::format("there is nothing to tune on the CPU, so {} is not used", file));
  else if (isNamed)
    printWarning(
        fmt::format("{} has no choices for this model on {}", file, artifact.architecture));
}

} // namespace llmc
