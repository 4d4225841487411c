// Splits a data file into rows, and fits the rows to the model's length.
#include "runtime/base/Files.h"
#include "runtime/base/Json.h"
#include "runtime/decode/Request.h"
#include "runtime/text/Unicode.h"
#include "runtime/train/RowEncoder.h"

namespace llmc {
namespace {

constexpr uint64_t kMaxDataBytes = uint64_t{4} << 30;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr std::string_view kBlanks = " \t\n";

/// UTF-8 with LF line ends and no byte-order mark.
Result<std::string> readText(const std::filesystem::path &file) {
  LLMC_ASSIGN(std::string text, readFile(file, kMaxDataBytes));
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    return fail("{} is UTF-16; save it as UTF-8", file.string());
  LLMC_TRY(checkUtf8(text).within(file.string()));
  // In place, as the text may take much of the memory. Joining files can leave a mark on any line.
  size_t kept = 0;
  bool startsLine = true;
  for (size_t at = 0; at < text.size(); ++at) {
    if (std::exchange(startsLine, text[at] == '\n') &&
        std::string_view(text).substr(at).starts_with(kByteOrderMark))
      at += kByteOrderMark.size() - 1;
    else if (text[at] != '\r' || text[at + 1] != '\n')
      text[kept++] = text[at] == '\r' ? '\n' : text[at];
  }
  text.resize(kept);
  return text;
}

/// Whether `text` starts with these characters, with or without blanks around them.
bool opensWith(std::string_view text, std::string_view characters) {
  size_t at = 0;
  for (const char character : characters) {
    at = text.find_first_not_of(kBlanks, at);
    if (at == std::string_view::npos || text[at] != character)
      return false;
    ++at;
  }
  return true;
}

bool isNamedAsJson(const std::filesystem::path &file) {
  std::string extension = file.extension().string();
  std::ranges::transform(extension, extension.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  return extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
}

/// Rows that were not used as they came, for one warning.
struct Tally {
  int64_t count = 0;
  std::string first;

  void add(const std::string &place) {
    if (count++ == 0)
      first = place;
  }
};

class DatasetReader {
public:
  explicit DatasetReader(const DataOptions &options) : options_(options), encoder_(options) {}

  Result<Dataset> read(std::string_view text) && {
    if (text.find_first_not_of(kBlanks) == std::string_view::npos)
      return fail("the file is empty");
    const bool namedAsJson = isNamedAsJson(options_.file);
    if (opensWith(text, namedAsJson ? "[" : "[{\""))
      LLMC_TRY(readList(text));
    else if (namedAsJson || opensWith(text, "{\""))
      LLMC_TRY(readLines(text));
    else
      LLMC_TRY(readDocument(text));

    const std::string tooLong = fmt::format("longer than {} tokens", options_.maxInputs);
    report(split_, tooLong + ", split into pieces");
    report(skipped_, tooLong + ", left out");
    report(empty_, "with no token to predict, left out");
    if (dataset_.size() == 0)
      return fail("no row is left to train on; a row needs at least 2 tokens");
    return std::move(dataset_);
  }

private:
  Status readDocument(std::string_view text) {
    LLMC_ASSIGN(EncodedRow row, encoder_.fromText(text));
    // A tokenizer can have more ids than its model.
    LLMC_TRY(checkTokenIds(row.tokens, options_.vocabulary));
    dataset_.addInPieces(std::move(row.tokens), options_.maxInputs);
    return {};
  }

  Status readLines(std::string_view text) {
    int64_t number = 0;
    for (size_t start = 0, end = 0; start < text.size(); start = end + 1) {
      end = std::min(text.find('\n', start), text.size());
      const std::string_view line = text.substr(start, end - start);
      const std::string place = fmt::format("line {}", ++number);
      if (line.find_first_not_of(kBlanks) == std::string_view::npos)
        continue;
      LLMC_ASSIGN(OrderedJson row, parseOrderedJsonLine(line).within(place));
      LLMC_TRY(addRow(std::move(row), place).within(place));
    }
    return {};
  }

  Status readList(std::string_view text) {
    LLMC_ASSIGN(OrderedJson rows, parseOrderedJson(text));
    for (size_t index = 0; index < rows.size(); ++index) {
      const std::string place = fmt::format("row {}", index + 1);
      LLMC_TRY(addRow(std::move(rows[index]), place).within(place));
    }
    return {};
  }

  Status addRow(OrderedJson row, const std::string &place) {
    LLMC_ASSIGN(const std::vector<EncodedRow> parts, encoder_.fromJson(std::move(row)));
    if (parts.empty())
      empty_.add(place);
    bool continues = false;
    for (const EncodedRow &part : parts) {
      LLMC_TRY(checkTokenIds(part.tokens, options_.vocabulary));
      const Example example{part.tokens, std::max<int64_t>(1, part.promptLength.value_or(0))};
      if (example.targets() < 1) {
        empty_.add(place);
      } else if (example.inputs() <= options_.maxInputs) {
        dataset_.add(example, std::exchange(continues, true));
      } else if (!part.promptLength) {
        split_.add(place);
        dataset_.addInPieces(part.tokens, options_.maxInputs);
      } else if (options_.skipLongRows) {
        skipped_.add(place);
      } else {
        return fail("the prompt and its answer take {} positions, over the limit of {}; raise "
                    "that (compile's --max-seq-len, or --seq-len), or pass --skip-long-rows",
                    example.inputs(), options_.maxInputs);
      }
    }
    return {};
  }

  void report(const Tally &tally, std::string_view what) const {
    if (tally.count > 0 && options_.warn)
      options_.warn(fmt::format("{}: {} row{} {} ({}{})", options_.file.string(), tally.count,
                                tally.count == 1 ? "" : "s", what,
                                tally.count == 1 ? "" : "the first is ", tally.first));
  }

  const DataOptions &options_;
  RowEncoder encoder_;
  Dataset dataset_;
  Tally split_, skipped_, empty_;
};

} // namespace

Result<Dataset> readDataset(const DataOptions &options) {
  assert(options.maxInputs >= 1);
  LLMC_ASSIGN(const std::string text, readText(options.file));
  return DatasetReader(options).read(text).within(options.file.string());
}

} // namespace llmc
