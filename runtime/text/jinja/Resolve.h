// What Jinja decides about names before it runs a template.
#pragma once

#include "runtime/text/jinja/Syntax.h"

namespace llmc::jinja {

/// Fills in each Scope's hidden variables and each Macro's special ones. Throws, with the line, for
/// a filter or test that Jinja lacks, unless an `if` of the same scope guards it.
void resolveNames(Node &root);

} // namespace llmc::jinja
