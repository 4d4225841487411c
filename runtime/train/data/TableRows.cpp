#include "runtime/train/data/TableRows.h"

#include "runtime/train/data/Columns.h"

#include <csv.h>

#include <span>

namespace llmc {
namespace {

constexpr std::optional<char> kSeparators[] = {',', ';', '\t', '|', std::nullopt};
constexpr int64_t kLinesSearched = 20;
constexpr size_t kMostCells = 1 << 16; ///< In a row.

class CsvParser {
public:
  CsvParser(std::optional<char> separator, bool padded) {
    csv_init(&parser_, kStrict);
    // No CR is left in a TextFile.
    csv_set_delim(&parser_, separator.value_or('\r'));
    csv_set_blk_size(&parser_, 1 << 16);
    // The library trims spaces by default, and a completion often starts with one.
    if (padded)
      csv_set_space_func(&parser_, [](unsigned char byte) -> int { return byte == ' '; });
    else
      csv_set_space_func(&parser_, [](unsigned char) { return 0; });
  }
  CsvParser(const CsvParser &) = delete;
  CsvParser &operator=(const CsvParser &) = delete;
  ~CsvParser() { csv_free(&parser_); }

  /// False if a quoted cell goes on after its closing quote.
  bool feed(std::string_view text) {
    for (text.remove_prefix(parse(text)); !text.empty(); text.remove_prefix(parse(text))) {
      if (csv_error(&parser_) != CSV_EPARSE)
        throw std::bad_alloc();
      size_t skipped = 1;
      if (parser_.quoted == 0) {
        // A quote inside a cell that started without one, as in 5" nail, is only a character.
        csv_set_opts(&parser_, 0);
        parse(text.substr(0, 1));
        csv_set_opts(&parser_, kStrict);
      } else {
        skipped = std::min(text.find_first_not_of(' '), text.size());
        const char after = skipped < text.size() ? text[skipped] : '\n';
        if (skipped == 0 || (after != '\n' && after != static_cast<char>(csv_get_delim(&parser_))))
          return false;
      }
      text.remove_prefix(skipped);
    }
    return true;
  }

  /// False if a quote is still open.
  bool finish() { return csv_fini(&parser_, endCell, endRow, this) == 0; }

  /// Those that have ended since the last call.
  std::vector<Cells> takeRows() { return std::exchange(rows_, {}); }

private:
  static constexpr unsigned char kStrict = CSV_STRICT | CSV_STRICT_FINI;

  size_t parse(std::string_view text) {
    return text.empty() ? 0 : csv_parse(&parser_, text.data(), text.size(), endCell, endRow, this);
  }
  static void endCell(void *bytes, size_t size, void *self) {
    // One too many is enough for the row to be refused.
    if (Cells &cells = static_cast<CsvParser *>(self)->cells_; cells.size() <= kMostCells)
      cells.emplace_back(size > 0 ? static_cast<const char *>(bytes) : "", size);
  }
  static void endRow(int /*terminator*/, void *self) {
    auto &parser = *static_cast<CsvParser *>(self);
    parser.rows_.push_back(std::exchange(parser.cells_, {}));
  }

  csv_parser parser_{};
  Cells cells_;
  std::vector<Cells> rows_;
};

int64_t filledCells(const Cells &cells) {
  return std::ssize(cells) - std::ranges::count_if(cells, isBlankText);
}

/// Those with something in them, up to the first fault. The last may be cut short.
std::vector<Cells> rowsOf(std::string_view text, std::optional<char> separator, bool padded) {
  CsvParser parser(separator, padded);
  if (parser.feed(text))
    parser.finish();
  std::vector<Cells> rows = parser.takeRows();
  std::erase_if(rows, [](const Cells &cells) { return filledCells(cells) == 0; });
  return rows;
}

/// As in "prompt, completion".
bool isPadded(std::string_view line, char separator) {
  for (size_t at = 1; at + 1 < line.size(); ++at)
    if (line[at] == separator && (line[at - 1] == ' ' || line[at + 1] != ' '))
      return false;
  return line.find(std::string{separator, ' '}) != std::string_view::npos;
}

/// A quoted name may hold a line break.
std::string_view firstRecord(std::string_view text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  const std::string_view two = text.substr(0, text.find('\n', line.size() + 1));
  const auto isOpen = [](std::string_view part) { return std::ranges::count(part, '"') % 2 != 0; };
  return isOpen(line) && !isOpen(two) ? two : line;
}

Result<OrderedJson> rowOf(const Cells &names, Cells cells) {
  if (cells.size() < names.size())
    return fail("the row has {} of the header's {} cells; a cell with a line break needs quotes",
                cells.size(), names.size());
  if (!std::all_of(cells.begin() + std::ssize(names), cells.end(), isBlankText))
    return fail("the row has {} cells and the header {}; a cell with a separator needs quotes",
                cells.size(), names.size());
  OrderedJson::object_t row;
  row.reserve(names.size());
  for (size_t index = 0; index < names.size(); ++index)
    row.emplace_back(names[index], std::move(cells[index]));
  return OrderedJson(std::move(row));
}

} // namespace

std::optional<TableHeader> findHeader(std::string_view start,
                                      const std::function<int(const Cells &)> &countKnown) {
  std::array<int64_t, std::size(kSeparators)> widestTitle{};
  int64_t titles = 0;
  for (int64_t number = 1; !start.empty() && titles < kLinesSearched; ++number) {
    const std::string_view line = start.substr(0, start.find('\n')), record = firstRecord(start);
    start.remove_prefix(std::min(line.size() + 1, start.size()));
    if (line.find_first_not_of(" \t,;|") == std::string_view::npos || line.starts_with("sep="))
      continue;
    TableHeader best;
    for (size_t index = 0; index < widestTitle.size(); ++index) {
      const std::optional<char> separator = kSeparators[index];
      const std::vector<Cells> rows = rowsOf(record, separator, true);
      if (rows.empty())
        continue;
      const int64_t width = filledCells(rows[0]);
      const int known = separator && rows[0].size() == 1 ? 0 : countKnown(rows[0]);
      // Under a line as wide, one known word such as "text" may be a value.
      if (known > best.known && (known > 1 || width > widestTitle[index]))
        best = {number, titles, separator, separator && isPadded(line, *separator), known};
      widestTitle[index] = std::max(widestTitle[index], width);
    }
    if (best.known > 0)
      return best;
    ++titles;
  }
  return std::nullopt;
}

Cells firstRowIfTable(std::string_view start) {
  constexpr int64_t kMostTitles = 5;
  for (const std::optional<char> separator : std::span(kSeparators).first(4)) {
    std::vector<Cells> rows = rowsOf(start, separator, false);
    rows.resize(std::min<size_t>(rows.size() > 3 ? rows.size() - 1 : rows.size(), kLinesSearched));
    const auto first =
        std::ranges::find_if(rows, [](const Cells &cells) { return filledCells(cells) > 1; });
    const int64_t titles = first - rows.begin();
    // Prose has a space after its commas, and more than single words between them.
    const auto follows = [](const std::string &cell) { return cell.starts_with(' '); };
    const auto isName = [](const std::string &cell) {
      return cell.find_first_of(" .!?", 1) == std::string::npos;
    };
    // Under a line of names, the rows may be irregular or damaged.
    if (titles == 0 && !rows.empty() && std::ranges::all_of(*first, isName) &&
        (std::ranges::none_of(*first, follows) ||
         (rows.size() > 1 && rows[1].size() == first->size())))
      return *first;
    if (titles > kMostTitles || rows.end() - first < (titles > 0 ? 3 : 2) ||
        std::any_of(
            first, rows.end(), [&](const Cells &row) { return row.size() != first->size(); }))
      continue;
    if (std::ranges::none_of(*first, follows) || std::ranges::all_of(*first, isName))
      return *first;
  }
  return {};
}

Status readTableRows(TextFile &file, const TableHeader &header, const TakeRow &take) {
  CsvParser parser(header.separator, header.padded);
  Cells firstRow, names;
  std::string place;
  for (bool more = true, inRow = false; more;) {
    LLMC_ASSIGN(const std::string_view piece, file.next());
    more = !piece.empty();
    if (more && file.line() < header.line)
      continue;
    if (!inRow)
      place = fmt::format("line {}", file.line());
    if (!(more ? parser.feed(piece) : parser.finish()))
      return fail("{}: a cell opens with a quote and {}; write a quote in such a cell twice, or "
                  "save the file as CSV from a spreadsheet",
                  place, more ? "goes on after the closing one" : "never closes it");
    std::vector<Cells> rows = parser.takeRows();
    inRow = rows.empty() && (inRow || !isBlankText(piece));
    for (Cells &cells : rows) {
      if (cells.size() > kMostCells)
        return fail("{}: the row has more than {} cells", place, kMostCells);
      // Joining files repeats the header.
      if (filledCells(cells) == 0 || std::ranges::equal(cells, firstRow, sameName))
        continue;
      if (cells.size() == firstRow.size() && hasName(firstRow, cells[0]) &&
          std::ranges::all_of(firstRow,
                              [&](const std::string &name) { return hasName(cells, name); }))
        return fail(
            "{}: the header comes again in another order; give each table as a file of its own",
            place);
      if (firstRow.empty()) {
        names = firstRow = std::move(cells);
        while (isBlankText(names.back()))
          names.pop_back();
        continue;
      }
      LLMC_ASSIGN(const OrderedJson row, rowOf(names, std::move(cells)).within(place));
      LLMC_TRY(take(row, place).within(place));
    }
  }
  return {};
}

} // namespace llmc
