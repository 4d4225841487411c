// A report as people read it: rounded figures, with equal layers folded. The terminal and the HTML
// page lay out the same tables.
#pragma once

#include "compiler/Cost/Report/Report.h"

#include <functional>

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

/// Layers with equal costs.
struct LayerGroup {
  const Layer *first;
  std::vector<int64_t> numbers;

  /// Such as "head" or "layers.0-11".
  std::string name() const;
};

/// A named share of some whole.
struct Portion {
  std::string_view name;
  double amount;
};

/// Two layers are equal if `areEqual` holds for the costs of each part.
std::vector<LayerGroup>
groupEqualLayers(const Report &report,
                 const std::function<bool(const Cost &, const Cost &)> &areEqual = std::equal_to());
/// These two leave out what is 0.
std::vector<Portion> portionsOfDeviceMemory(const Report &report);
std::vector<Portion> portionsOfTime(const Report &report);

Summary summarize(const Report &report);
Table exchangesOf(const Report &report);
std::string layOutAsText(const Table &table);

/// Such as "1.69 P".
std::string withPrefix(double amount);
/// Such as "12.5 ms".
std::string describeSeconds(double seconds);

} // namespace llmc::cost
