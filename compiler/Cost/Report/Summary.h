// A report as people read it: rounded figures, with equal layers folded. The terminal and the HTML
// page lay out the same tables.
#pragma once

#include "compiler/Cost/Report/Report.h"

namespace llmc::cost {

struct Table {
  struct Row {
    std::vector<std::string> cells;
    bool isDetail = false; ///< A share of the row above.
  };
  std::string title;
  std::string alignment;           ///< For each column, '<' or '>'.
  std::vector<std::string> header; ///< Or none.
  std::vector<Row> rows;
};

struct Summary {
  Table overview;
  std::vector<Table> details;
};

Summary summarize(const Report &report);
Table exchangesOf(const Report &report);
std::string layOutAsText(const Table &table);

/// Such as "1.69 P".
std::string withPrefix(double amount);
/// Such as "12.5 ms".
std::string describeSeconds(double seconds);

} // namespace llmc::cost
