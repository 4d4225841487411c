// Values as text, spelled the way Python spells them.
#pragma once

#include "runtime/text/jinja/Arguments.h"

namespace llmc::jinja {

/// `str(value)`. An undefined value prints as nothing.
std::string toText(const Value &value);

/// `repr(value)`.
std::string toRepr(const Value &value);

/// transformers' `tojson`: `json.dumps`, with `ensure_ascii` off unless it is asked for.
std::string toJson(const Value &value, const Arguments &options);

} // namespace llmc::jinja
