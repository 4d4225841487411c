#include "runtime/text/jinja/Arguments.h"

#include "runtime/text/Unicode.h"

#include <algorithm>

namespace llmc::jinja {

void Arguments::bindTo(std::string_view callee, std::span<const Parameter> parameters,
                       std::span<Value> values) const {
  if (positional.size() > parameters.size())
    throw Error("{} with {} arguments is not supported", callee, positional.size());
  const std::span<const Parameter> open = parameters.subspan(positional.size());
  for (const auto &[name, value] : named)
    if (name.empty() || std::ranges::count(open, name, &Parameter::name) == 0)
      throw Error("{} with the argument {} is not supported", callee, excerpt(name));
  for (size_t at = 0; at < parameters.size(); ++at) {
    const Value *given =
        at < positional.size() ? &positional[at] : find(named, parameters[at].name);
    if (!given && !parameters[at].fallback)
      throw Error("{} lacks its argument {}", callee, at + 1);
    values[at] = given ? *given : *parameters[at].fallback;
  }
}

void Arguments::spread(const Value &values, bool byName) {
  if (!byName) {
    std::ranges::copy(values.items(), std::back_inserter(positional));
    return;
  }
  for (const auto &[name, value] : named)
    if (values.mapping().find(name))
      throw Error("the argument {} is given twice", excerpt(name));
  for (const auto &[name, value] : values.mapping().entries())
    named.emplace_back(name.string(), value);
}

Arguments Arguments::after(size_t count) const {
  return {List(positional.begin() + std::min(count, positional.size()), positional.end()), named};
}

size_t Arguments::bytes() const {
  size_t total = 0;
  for (const Value &value : positional)
    total += value.bytes();
  for (const auto &[name, value] : named)
    total += name.size() + value.bytes();
  return total;
}

} // namespace llmc::jinja
