#include "tools/llmc/commands/Workload.h"

#include "runtime/checkpoint/gguf/GgufModel.h"
#include "runtime/model/RequestParser.h"
#include "tools/cli/terminal/LineReader.h"
#include "tools/cli/terminal/Output.h"

#include <numeric>

namespace llmc {
namespace {

Result<Request> parseLine(const RequestParser &parser, std::string_view line,
                          GenerationSettings settings) {
  LLMC_ASSIGN(OrderedJson object, parseOrderedJsonLine(line));
  if (object.is_object())
    object.erase("id");
  LLMC_TRY(RequestParser::readSettings(object, settings));
  return parser.fromObject(std::move(object), {.settings = std::move(settings)});
}

} // namespace

Result<std::vector<int64_t>> countDecodeSteps(const std::string &requests,
                                              const std::string &templateFile,
                                              const WorkloadLimits &limits) {
  const int64_t maxLength = limits.maxLength;
  const std::filesystem::path folder = companionFolderOf(limits.checkpoint);
  LLMC_ASSIGN(const GenerationSettings defaults, readGenerationDefaults(folder));
  LLMC_ASSIGN(TextSource text, openTextSource(folder, {}, templateFile));
  const RequestParser parser(std::move(text), limits.vocabulary, {}, printWarning);
  LLMC_ASSIGN(const std::unique_ptr<LineReader> lines, LineReader::open(requests));

  std::vector<int64_t> changes(maxLength + 2);
  bool any = false;
  while (const std::optional<LineReader::Line> line = lines->next()) {
    const std::string place = fmt::format("{}: line {}", lines->name(), line->number);
    LLMC_TRY(line->text.status().within(place));
    LLMC_ASSIGN(const Request request, parseLine(parser, *line->text, defaults).within(place));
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

} // namespace llmc
