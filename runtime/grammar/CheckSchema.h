// XGrammar passes over some keywords of a JSON Schema without a warning. An answer could then break
// them, so such a schema is refused.
#pragma once

#include "runtime/base/Json.h"
#include "runtime/grammar/GrammarBudget.h"

namespace llmc {

Status checkSchema(const Json &schema, GrammarBudget &budget);

} // namespace llmc
