// The arguments of a call, and how they meet a built-in function's parameters.
#pragma once

#include "runtime/text/jinja/Value.h"

#include <array>
#include <span>

namespace llmc::jinja {

struct Parameter {
  std::string_view name;         ///< Empty if it can only be given by position.
  std::optional<Value> fallback; ///< Without one, the argument is required.
};

struct Arguments {
  List positional;
  Dict named;

  /// A value for each parameter. Throws where Python would.
  template <size_t N>
  std::array<Value, N> bind(std::string_view callee, const Parameter (&parameters)[N]) const {
    std::array<Value, N> values;
    bindTo(callee, parameters, values);
    return values;
  }
  void expectNone(std::string_view callee) const { bindTo(callee, {}, {}); }
  /// Adds `*values`, or `**values` if `byName`.
  void spread(const Value &values, bool byName);
  /// Without the first `count` positional ones.
  Arguments after(size_t count) const;
  size_t bytes() const;

private:
  void bindTo(std::string_view callee, std::span<const Parameter> parameters,
              std::span<Value> values) const;
};

} // namespace llmc::jinja
