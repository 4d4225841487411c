// Looking inside a value, as Jinja's immutable sandbox allows it.
#pragma once

#include "runtime/text/jinja/Value.h"

namespace llmc::jinja {

/// `object.name`: a Python attribute, or else an item. So `schema.items` is always the method.
Value getAttribute(const Value &object, const Value &name);

/// `object[key]`: an item, or else a Python attribute. Undefined if there is neither.
Value getItem(const Value &object, const Value &key);

/// Whether `word` is in `words`, which has a space before and after each.
bool isListed(std::string_view word, std::string_view words);

} // namespace llmc::jinja
