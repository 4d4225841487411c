// Reads CSV and TSV as spreadsheets save them.
#pragma once

#include "runtime/train/data/JsonRows.h"

namespace llmc {

using Cells = std::vector<std::string>;

struct TableHeader {
  int64_t line = 0;
  int64_t titles = 0;            ///< Lines above it that are left out and hold something.
  std::optional<char> separator; ///< A single column has none.
  bool padded = false;           ///< A space follows each separator, and is no part of a cell.
  int known = 0;                 ///< How many of its names show it to be the header.
};

/// Searches the first lines of a file. `countKnown` is 0 for names that make no row.
std::optional<TableHeader> findHeader(std::string_view start,
                                      const std::function<int(const Cells &)> &countKnown);

/// The first row of a file whose rows have equally many cells, or nothing if it is not like that.
Cells firstRowIfTable(std::string_view start);

/// Each row is an object of strings, in which a name may repeat.
Status readTableRows(TextFile &file, const TableHeader &header, const TakeRow &take);

} // namespace llmc
