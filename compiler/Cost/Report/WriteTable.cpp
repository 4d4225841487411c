#include "compiler/Cost/Report/Summary.h"
#include "runtime/base/Printable.h"

namespace llmc::cost {

std::string layOutAsText(const Table &table) {
  std::vector<Table::Row> rows = table.rows;
  if (!table.header.empty())
    rows.insert(rows.begin(), {table.header});
  std::vector<size_t> widths(table.alignment.size());
  for (Table::Row &row : rows) {
    row.cells[0].insert(0, row.isDetail ? 2 : 0, ' ');
    for (size_t column = 0; column < widths.size(); ++column)
      widths[column] = std::max(widths[column], row.cells[column].size());
  }

  std::string text = table.title.empty() ? "" : "\n" + printable(table.title) + "\n";
  for (const Table::Row &row : rows) {
    for (size_t column = 0; column < widths.size(); ++column) {
      const std::string cell = printable(row.cells[column]);
      text += table.alignment[column] == '<' ? fmt::format("{:<{}}  ", cell, widths[column])
                                             : fmt::format("{:>{}}  ", cell, widths[column]);
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string writeTable(const Report &report) {
  const Summary summary = summarize(report);
  std::string text = layOutAsText(summary.overview);
  for (const Table &table : summary.details)
    text += layOutAsText(table);
  return text;
}

} // namespace llmc::cost
