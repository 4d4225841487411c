#include "tools/cli/ShowRows.h"

#include "runtime/base/Printable.h"
#include "runtime/text/Tokenizer.h"
#include "tools/cli/terminal/Output.h"

#include <fmt/format.h>

namespace llmc {
namespace {

std::vector<int> maskOf(const Example &example) {
  std::vector<int> mask(example.tokens.size(), 1);
  std::fill_n(mask.begin(), example.firstTarget, 0);
  for (const Gap &gap : example.gaps)
    std::fill(mask.begin() + gap.begin, mask.begin() + gap.end, 0);
  return mask;
}

/// A line for each stretch. Quotes and escapes show just where one ends, blanks included.
std::string stretchesOf(const Example &example, const Tokenizer *tokenizer) {
  const std::vector<int> mask = maskOf(example);
  const std::unique_ptr<TextStream> stream = tokenizer ? tokenizer->stream({}) : nullptr;
  std::string lines;
  for (size_t begin = 0, end = 0; begin < mask.size(); begin = end) {
    while (end < mask.size() && mask[end] == mask[begin])
      ++end;
    const std::span<const int32_t> ids = example.tokens.subspan(begin, end - begin);
    std::string text;
    if (tokenizer) {
      for (const int32_t id : ids)
        text.append(stream->push(id)).append(tokenizer->specialText(id));
      text = printableJson(jsonString(end == mask.size() ? text + stream->finish() : text));
    } else {
      text = fmt::format("{}", fmt::join(ids, " "));
    }
    lines += fmt::format("  {} {}\n", mask[begin] != 0 ? "learnt " : "context", text);
  }
  return lines;
}

} // namespace

void printRows(const Dataset &dataset, int64_t count, const TextSource &text, bool json) {
  std::unique_ptr<Tokenizer> tokenizer;
  // Rows of tokens need none, and any other row has reported its faults by now.
  if (!text.tokenizerFolder().empty())
    if (auto loaded = loadTokenizer(text); loaded.ok())
      tokenizer = *std::move(loaded);

  for (int64_t index = 0; index < std::min(count, dataset.size()) && !outputIsLost(); ++index) {
    const Example example = dataset[index];
    if (json)
      printResult(fmt::format(
          "{{\"tokens\": [{}], \"mask\": [{}], \"text\": {}}}\n", fmt::join(example.tokens, ", "),
          fmt::join(maskOf(example), ", "),
          tokenizer ? printableJson(jsonString(tokenizer->spell(example.tokens))) : "null"));
    else
      printResult(fmt::format("{}row {}: {} tokens, {} learnt\n{}", index > 0 ? "\n" : "",
                              index + 1, example.tokens.size(), example.targets(),
                              stretchesOf(example, tokenizer.get())));
  }
}

} // namespace llmc
