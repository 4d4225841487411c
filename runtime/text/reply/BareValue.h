// Some models write an argument with no quotes, so that only its schema can tell 7 from "7".
#pragma once

#include "runtime/base/Json.h"

namespace llmc {

/// `parameters` is the tool's whole schema, or null.
OrderedJson readBareValue(std::string_view text, const std::string &name,
                          const OrderedJson &parameters);

std::string_view withoutBlanks(std::string_view text);

} // namespace llmc
