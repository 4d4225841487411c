#include "runtime/text/jinja/MacroArguments.h"

#include "runtime/text/Unicode.h"
#include "runtime/text/jinja/Operators.h"

namespace llmc::jinja {

std::vector<const Node *> bindMacroArguments(const Node &macro, const Arguments &arguments,
                                             Variables &variables, Budget &budget) {
  const auto parameters = std::span(macro.children).first(macro.children.size() - 1);
  const auto reads = [&](const char *name) {
    return applyOperator("in", std::string(name), macro.value).truthy();
  };
  Variables unused(arguments.named.begin(), arguments.named.end());
  std::vector<const Node *> defaulted;
  for (size_t at = 0; at < parameters.size(); ++at) {
    const Node &parameter = parameters[at];
    budget.spend(kValueOverheadBytes + parameter.name.size());
    Value &value = variables[parameter.name] = Undefined{parameter.name};
    if (at < arguments.positional.size())
      value = arguments.positional[at];
    else if (const auto named = unused.extract(parameter.name))
      value = named.mapped();
    else if (!parameter.children.empty())
      defaulted.push_back(&parameter);
  }
  if (reads("caller")) {
    const auto caller = unused.extract("caller");
    variables["caller"] = caller ? caller.mapped() : Undefined{"caller"};
  }

  Arguments rest = arguments.after(parameters.size());
  std::erase_if(rest.named, [&](const auto &entry) { return !unused.contains(entry.first); });
  if (reads("kwargs"))
    variables["kwargs"] = rest.named;
  else if (!rest.named.empty())
    throw Error("the macro {} cannot take {}", excerpt(macro.name), excerpt(rest.named[0].first));
  if (reads("varargs"))
    variables["varargs"] = Value(rest.positional, Sequence::Tuple);
  else if (!rest.positional.empty())
    throw Error("the macro {} takes {} arguments, not {}", excerpt(macro.name), parameters.size(),
                arguments.positional.size());
  return defaulted;
}

} // namespace llmc::jinja
