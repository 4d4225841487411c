// JSON text for a document that was read from someone else's file.
#pragma once

#include "runtime/base/Json.h"

namespace llmc {

/// As Json::dump(), but keeps `Infinity`, `-Infinity` and `NaN`, for which that writes null.
/// Without an `indent` it is one line.
std::string formatJson(const Json &value, int indent = 0);

} // namespace llmc
