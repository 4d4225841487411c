// The state of a `for` loop, which its body sees as `loop`.
#pragma once

#include "runtime/text/jinja/Arguments.h"

namespace llmc::jinja {

/// As in Jinja, the loop's condition is asked of an item only when that item is needed. So it sees
/// what earlier turns put in a namespace, unless `loop.last` or the like has looked ahead.
class Loop : public std::enable_shared_from_this<Loop> {
public:
  struct Parts {
    List candidates;
    std::function<bool(const Value &)> keeps;
    int64_t depth = 0;
    std::function<Value(const Value &)> recurse; ///< Empty unless the loop is recursive.
  };
  explicit Loop(Parts parts) : parts_(std::move(parts)) {}

  /// Starts the next turn and gives its item. Nothing at the end.
  std::optional<Value> advance();
  /// `loop`. It does not keep this alive, and is an error to use afterwards.
  Value asValue();

private:
  bool has(int64_t index);
  Value attribute(const std::string &name);
  Value callMethod(const std::string &name, const Arguments &arguments);

  Parts parts_;
  size_t asked_ = 0;
  List items_; ///< The candidates kept so far.
  int64_t index_ = -1;
  std::optional<Value> lastChanged_;
};

} // namespace llmc::jinja
