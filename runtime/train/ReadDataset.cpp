// Splits a data file into rows, and fits the rows to the model's length.
#include "runtime/base/Files.h"
#include "runtime/base/Json.h"
#include "runtime/generate/Request.h"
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
  // Joining files can leave a mark on any line.
  if (text.find(kByteOrderMark) != std::string::npos) {
    text = replaceAll("\n" + text, std::string("\n").append(kByteOrderMark), "\n");
    text.erase(0, 1);
  }
  if (text.find('\r') != std::string::npos)
    text = replaceAll(replaceAll(text, "\r\n", "\n"), "\r", "\n");
  return text;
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
    const size_t start = text.find_first_not_of(kBlanks);
    if (start == std::string_view::npos)
      return fail("the file is empty");
    const bool namedAsJson = isNamedAsJson(options_.file);
    if (namedAsJson && text[start] == '[')
      LLMC_TRY(readList(text));
    else if (namedAsJson || text.substr(start).starts_with("{\""))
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
    LLMC_ASSIGN(const EncodedRow row, encoder_.fromText(text));
    // A tokenizer can have more ids than its model.
    LLMC_TRY(checkTokenIds(row.tokens, options_.vocabulary));
    addInPieces(row.tokens);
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
      LLMC_ASSIGN(const Json row, parseJsonLine(line).within(place));
      LLMC_TRY(addRow(row, place).within(place));
    }
    return {};
  }

  Status readList(std::string_view text) {
    LLMC_ASSIGN(const Json rows, parseJson(text));
    for (size_t index = 0; index < rows.size(); ++index) {
      const std::string place = fmt::format("row {}", index + 1);
      LLMC_TRY(addRow(rows[index], place).within(place));
    }
    return {};
  }

  Status addRow(const Json &row, const std::string &place) {
    LLMC_ASSIGN(const std::vector<EncodedRow> parts, encoder_.fromJson(row));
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
        addInPieces(part.tokens);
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

  /// A piece starts with the last token of the one before, so that every token is a target once.
  void addInPieces(std::span<const int32_t> tokens) {
    const int64_t count = std::ssize(tokens);
    for (int64_t first = 0; first + 1 < count; first += options_.maxInputs)
      dataset_.add({tokens.subspan(first, std::min(options_.maxInputs + 1, count - first))});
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
