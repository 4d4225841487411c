// Jinja's operators, with Python's meaning.
#pragma once

#include "runtime/text/jinja/Value.h"

namespace llmc::jinja {

/// Arithmetic, `~`, `in`, `not in` and the comparisons.
Value applyOperator(std::string_view symbol, const Value &left, const Value &right);

/// `-value` or `+value`.
Value applySign(std::string_view symbol, const Value &value);

/// The positions of `keys` after a stable sort.
std::vector<size_t> sortedOrder(const List &keys, bool descending);

/// `object[start:stop:step]`. A bound that was left out is none.
Value getSlice(const Value &object, const Value &start, const Value &stop, const Value &step);

/// Counts characters in a string.
int64_t lengthOf(const Value &value);

/// Throws unless there are `count` items.
List unpack(const Value &value, size_t count);

/// Towards zero. Throws if the result needs more than 64 bits.
int64_t truncate(double number);

} // namespace llmc::jinja
