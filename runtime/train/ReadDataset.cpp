// Tells the form of each data file, and fits its rows to the model's length.
#include "runtime/decode/Request.h"
#include "runtime/train/RowEncoder.h"
#include "runtime/train/data/Columns.h"
#include "runtime/train/data/RowShapes.h"
#include "runtime/train/data/TableRows.h"

namespace llmc {
namespace {

constexpr char kIfProse[] = "if it is prose, pass --data-format text";

/// Looks past ".gz".
bool hasExtension(std::filesystem::path file, std::initializer_list<std::string_view> extensions) {
  if (sameName(file.extension().string(), ".gz"))
    file = file.stem();
  return std::ranges::any_of(extensions, [&](std::string_view extension) {
    return sameName(file.extension().string(), extension);
  });
}

/// A comment or a title may stand before JSON rows.
Status checkIsProse(std::string_view start) {
  if (start.find('\0') != std::string_view::npos)
    return fail("the file has NUL bytes, as binary files and UTF-16 do; save it as UTF-8, or {}",
                kIfProse);
  constexpr int kLinesSearched = 4;
  for (int line = 1; line <= kLinesSearched && !start.empty(); ++line) {
    if (start.starts_with("{\"") || (start.starts_with('[') && startsAsJson(start)))
      return fail("line {} starts as JSON, and the file does not; remove what is above it, or {}",
                  line, kIfProse);
    start.remove_prefix(std::min(start.find('\n'), start.size() - 1) + 1);
  }
  return {};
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
  explicit DatasetReader(const DataOptions &options)
      : options_(options), shapes_(options), encoder_(options) {}

  Result<Dataset> read() && {
    for (const std::string &path : options_.files) {
      name_ = path == "-" ? "standard input" : path;
      LLMC_TRY(readFile(path).within(name_));
    }
    if (options_.flagsMustApply)
      LLMC_TRY(shapes_.checkFlagsApplied());
    if (dataset_.size() == 0)
      return fail("{}: no row is left; a row needs at least 2 tokens", name_);
    return std::move(dataset_);
  }

private:
  Status readFile(const std::string &path) {
    LLMC_ASSIGN(TextFile file, TextFile::open(path));
    shapes_.startFile();
    rowsInFile_ = 0;
    LLMC_TRY(readInItsForm(file, path));
    if (rowsInFile_ == 0)
      return fail("the file has no rows");
    const std::string tooLong = fmt::format("longer than {} tokens", options_.maxInputs);
    report(split_, tooLong + ", split into pieces");
    report(skipped_, tooLong + ", left out");
    report(shortened_, tooLong + ", learnt only in the answers that fit");
    report(empty_, "with no token to predict, left out");
    report(unprompted_, "with an empty prompt");
    return {};
  }

  Status readInItsForm(TextFile &file, const std::string &path) {
    const std::string_view start = file.start();
    const bool unstated = options_.format == DataFormat::Unstated;
    if (options_.format == DataFormat::Text)
      return readDocument(file);
    if (options_.format == DataFormat::Json ||
        (unstated && (hasExtension(path, {".jsonl", ".ndjson", ".json"}) || startsAsJson(start))))
      return readJsonRows(file, rowTaker(false));

    const std::optional<TableHeader> header =
        findHeader(start, [this](const Cells &names) { return shapes_.countKnown(names); });
    const Cells firstRow = firstRowIfTable(start);
    if (!unstated || hasExtension(path, {".csv", ".tsv", ".tab"})) {
      if (header)
        return readTable(file, *header);
      const Cells firstLine = {std::string(start.substr(0, start.find('\n')))};
      return shapes_.refuse(firstRow.empty() ? firstLine : firstRow).within("the header");
    }
    if (header && !header->separator && hasExtension(path, {".txt", ".md"}))
      return fail("line {} may be a title or the name of a column; pass --data-format text or csv",
                  header->line);
    if (header && header->titles > 0 && hasExtension(path, {".txt", ".md"}))
      return fail(
          "line {} may be part of the text or a table's header; pass --data-format text or csv",
          header->line);
    if (header && (header->known > 1 || !header->separator || !firstRow.empty()))
      return readTable(file, *header);
    if (!firstRow.empty())
      return fail("this looks like a table ({}): {}", kIfProse, shapes_.refuse(firstRow).message());
    if (header && header->titles == 0 && !header->padded)
      return readTable(file, *header);
    LLMC_TRY(checkIsProse(start));
    return readDocument(file);
  }

  Status readTable(TextFile &file, const TableHeader &header) {
    if (header.titles > 0)
      options_.warn(fmt::format("{}: the header is line {}, and what is above it is left out",
                                name_, header.line));
    return readTableRows(file, header, rowTaker(true));
  }

  Status readDocument(TextFile &file) {
    std::string text;
    for (bool more = true; more;) {
      LLMC_ASSIGN(const std::string_view piece, file.next());
      more = !piece.empty();
      text += piece;
    }
    LLMC_ASSIGN(EncodedRow row, encoder_.fromText(text));
    // A tokenizer can have more ids than its model.
    LLMC_TRY(checkTokenIds(row.tokens, options_.vocabulary));
    dataset_.addInPieces(std::move(row.tokens), options_.maxInputs);
    ++rowsInFile_;
    return {};
  }

  TakeRow rowTaker(bool fromTable) {
    return [this, fromTable](const OrderedJson &given, const std::string &place) -> Status {
      ++rowsInFile_;
      LLMC_ASSIGN(OrderedJson row, shapes_.standardize(given, fromTable));
      if (shapes_.promptWasEmpty())
        unprompted_.add(place);
      std::vector<EncodedRow> parts;
      if (!row.is_null()) {
        LLMC_ASSIGN(parts, encoder_.fromJson(std::move(row)));
      }
      return addParts(parts, place);
    };
  }

  Status addParts(const std::vector<EncodedRow> &parts, const std::string &place) {
    if (parts.empty())
      empty_.add(place);
    bool added = false, skipped = false;
    for (const EncodedRow &part : parts) {
      LLMC_TRY(checkTokenIds(part.tokens, options_.vocabulary));
      const Example example = part.example();
      if (example.targets() < 1) {
        empty_.add(place);
      } else if (example.inputs() <= options_.maxInputs) {
        dataset_.add(example, std::exchange(added, true));
      } else if (!part.promptLength) {
        split_.add(place);
        dataset_.addInPieces(part.tokens, options_.maxInputs);
      } else if (options_.skipLongRows) {
        skipped = true;
      } else {
        return fail("the prompt and its answer take {} positions, over the limit of {}; raise "
                    "that (compile's --max-seq-len, or --seq-len), or pass --skip-long-rows",
                    example.inputs(), options_.maxInputs);
      }
    }
    if (skipped)
      (added ? shortened_ : skipped_).add(place);
    return {};
  }

  /// Clears `tally` for the next file.
  void report(Tally &tally, std::string_view what) const {
    if (tally.count > 0)
      options_.warn(fmt::format("{}: {} row{} {} ({}{})", name_, tally.count,
                                tally.count == 1 ? "" : "s", what,
                                tally.count == 1 ? "" : "the first is ", tally.first));
    tally = {};
  }

  const DataOptions &options_;
  RowShapes shapes_;
  RowEncoder encoder_;
  Dataset dataset_;
  std::string name_; ///< Of the file that is being read.
  int64_t rowsInFile_ = 0;
  Tally split_, skipped_, shortened_, empty_, unprompted_;
};

} // namespace

Result<Dataset> readDataset(const DataOptions &options) {
  assert(options.maxInputs >= 1 && !options.files.empty());
  return DatasetReader(options).read();
}

} // namespace llmc
