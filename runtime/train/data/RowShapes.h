// Brings the rows of data sets, whatever their keys, to the four shapes that are encoded.
#pragma once

#include "runtime/base/Json.h"
#include "runtime/train/data/DataOptions.h"

#include <set>

namespace llmc {

class RowShapes {
public:
  /// Borrows `options`.
  explicit RowShapes(const DataOptions &options) : options_(options) {}

  /// The column map holds for a file from the first row that has its columns.
  void startFile() { mapsFile_ = false; }

  /// An object with "text", with "tokens", with "prompt" and "completion" as strings, or with what
  /// readConversation() reads. Null for a table's row whose answer is an empty cell.
  Result<OrderedJson> standardize(const OrderedJson &row, bool fromTable);
  /// Of the last row.
  bool promptWasEmpty() const { return promptWasEmpty_; }

  /// How many of a table's names make a shape together.
  int countKnown(const std::vector<std::string> &names) const;
  /// Says why rows with these names cannot be read.
  Status refuse(const std::vector<std::string> &names) const;

  /// After the last row: refuses a flag that applied to none.
  Status checkFlagsApplied() const;

private:
  Result<OrderedJson> pickFields(const OrderedJson &row, const ColumnMap &columns, bool anyCase);
  Result<OrderedJson> fromPair(OrderedJson fields, bool fromTable);
  Result<OrderedJson> fromAlpaca(OrderedJson fields);
  Result<OrderedJson> fromMessages(OrderedJson fields, const char *key);

  const DataOptions &options_;
  bool mapsFile_ = false;
  std::set<std::string> columnsSeen_;
  bool sawConversation_ = false, systemApplied_ = false, promptWasEmpty_ = false;
  bool warnedOfText_ = false, warnedOfSystem_ = false;
};

} // namespace llmc
