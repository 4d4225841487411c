// Filters, tests and global functions, as transformers sets them up for chat templates.
#pragma once

#include "runtime/text/WallClock.h"
#include "runtime/text/jinja/Arguments.h"
#include "runtime/text/jinja/Budget.h"

#include <forward_list>

namespace llmc::jinja {

/// Whether Jinja has one of this name, supported here or not.
bool isFilterName(std::string_view name);
bool isTestName(std::string_view name);

/// `value | name(arguments)`. Throws for a filter that is not supported.
Value applyFilter(const Value &value, std::string_view name, const Arguments &arguments,
                  Budget &budget);
/// The part of applyFilter that works on a value's items. Nothing if `name` is another filter.
std::optional<Value> applySequenceFilter(const Value &value, std::string_view name,
                                         const Arguments &arguments, Budget &budget);

/// `value is name(arguments)`. Throws for a test that is not supported.
bool applyTest(const Value &value, std::string_view name, const Arguments &arguments,
               Budget &budget);

/// The function `strftime_now`.
Value strftimeNow(const WallClock &clock);

/// `namespace()` adds to `namespaces`, which must outlive the result.
Variables globalFunctions(std::forward_list<Variables> &namespaces);

/// `set space.name = value`.
void setMember(Variables &space, const std::string &name, const Value &value);

} // namespace llmc::jinja
