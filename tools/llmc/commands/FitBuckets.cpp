#include "tools/llmc/commands/FitBuckets.h"

#include "compiler/Analysis/WorkloadBuckets.h"
#include "runtime/generate/RequestParser.h"
#include "tools/commands/LineReader.h"
#include "tools/commands/Output.h"

#include <numeric>

namespace llmc {
namespace {

/// For each length, the decode steps that see that many positions if every request runs to its
/// limit.
Result<std::vector<int64_t>> countSteps(const ExpectedWorkload &workload, int64_t maxLength) {
  LLMC_ASSIGN(GenerationSettings defaults, readGenerationDefaults(workload.checkpoint));
  LLMC_ASSIGN(TextSource text, openTextSource(workload.checkpoint, {}, workload.templateFile));
  RequestParser parser(std::move(text), workload.vocabulary, std::move(defaults), {}, printWarning);
  LLMC_ASSIGN(const std::unique_ptr<LineReader> lines, LineReader::open(workload.requests));

  std::vector<int64_t> changes(maxLength + 2);
  bool any = false;
  while (const std::optional<LineReader::Line> line = lines->next()) {
    const std::string place = fmt::format("{}: line {}", lines->name(), line->number);
    LLMC_TRY(line->text.status().within(place));
    LLMC_ASSIGN(const Request request, parser.fromJson(*line->text).within(place));
    LLMC_TRY(request.settings.check().within(place));
    const int64_t prompt = std::ssize(request.prompt);
    if (prompt > maxLength)
      return fail("{}: the prompt has {} tokens, but --max-seq-len is {}", place, prompt,
                  maxLength);
    any = true;
    // Prefill picks the first new token, and the last is never fed back.
    const int64_t steps = std::min(request.settings.newTokenLimit(prompt), maxLength - prompt) - 1;
    if (steps > 0) {
      changes[prompt + 1] += request.settings.numBeams;
      changes[prompt + 1 + steps] -= request.settings.numBeams;
    }
  }
  if (!any)
    return fail("{} holds no requests", lines->name());
  changes.pop_back();
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return changes;
}

void report(std::string_view label, std::span<const int64_t> steps,
            std::span<const int64_t> buckets) {
  int64_t live = 0;
  for (int64_t length = 0; length < std::ssize(steps); ++length)
    live += steps[length] * length;
  const int64_t padding = paddedPositions(steps, buckets);
  fmt::print(stderr, "{}: padding of {} positions on {} ({:.1f}%)\n", label, padding, live,
             live > 0 ? 100.0 * padding / live : 0.0);
}

} // namespace

Status fitBuckets(const ExpectedWorkload &workload, CompileOptions &options) {
  const int64_t maxLength = options.maxSequenceLength;
  LLMC_ASSIGN(const std::vector<int64_t> steps, countSteps(workload, maxLength));
  options.contextBuckets = bestBuckets(steps, workload.maxBuckets);

  const auto even = evenBuckets(ceilDiv(maxLength, workload.maxBuckets), maxLength);
  report(fmt::format("before, {} evenly spaced buckets", even.size()), steps, even);
  std::string lengths;
  for (const int64_t length : options.contextBuckets)
    lengths += fmt::format(" {}", length);
  report("after, buckets" + lengths, steps, options.contextBuckets);
  return {};
}

} // namespace llmc
