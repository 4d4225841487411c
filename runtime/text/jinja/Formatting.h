// Python's two ways to put values into a text.
#pragma once

#include "runtime/text/jinja/Arguments.h"

namespace llmc::jinja {

/// `pattern % values`, which is also the filter `format`.
std::string formatWithPercent(const Value &pattern, const Value &values);

/// `pattern.format(arguments)`.
std::string formatWithBraces(const Value &pattern, const Arguments &arguments);

} // namespace llmc::jinja
