// How the arguments of a call become a macro's variables.
#pragma once

#include "runtime/text/jinja/Arguments.h"
#include "runtime/text/jinja/Budget.h"
#include "runtime/text/jinja/Syntax.h"

namespace llmc::jinja {

/// Returns the parameters that are to take their defaults. They are undefined until then.
std::vector<const Node *> bindMacroArguments(const Node &macro, const Arguments &arguments,
                                             Variables &variables, Budget &budget);

} // namespace llmc::jinja
