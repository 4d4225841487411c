// Python's conversions between text, integers and floats.
#pragma once

#include "runtime/text/jinja/Value.h"

namespace llmc::jinja {

/// `float(value)`. Nothing where Python finds no number.
std::optional<double> toFloat(const Value &value);

/// `int(value)`, or else `int(float(value))`.
std::optional<int64_t> toInteger(const Value &value);

/// Jinja's `round`, whose `method` is "common", "floor" or "ceil".
Value roundNumber(const Value &value, int64_t digits, const std::string &method);

} // namespace llmc::jinja
