// The methods of Python's strings, lists and dicts that templates call.
#pragma once

#include "runtime/text/jinja/Arguments.h"

namespace llmc::jinja {

/// Throws for a method that is not supported.
Value callMethod(const Value &object, std::string_view name, const Arguments &arguments);

} // namespace llmc::jinja
