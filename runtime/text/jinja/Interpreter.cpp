#include "runtime/text/jinja/Interpreter.h"

#include "runtime/text/jinja/Builtins.h"
#include "runtime/text/jinja/Loop.h"
#include "runtime/text/jinja/MacroArguments.h"
#include "runtime/text/jinja/Members.h"
#include "runtime/text/jinja/Operators.h"
#include "runtime/text/jinja/Printing.h"

#include <algorithm>

namespace llmc::jinja {
namespace {

using Kind = Node::Kind;

struct Scope {
  const Scope *parent;
  Variables variables;
  /// Made for the first macro defined here, which watches it to learn that the scope has ended.
  mutable std::shared_ptr<const Scope *> self;

  Value lookUp(const std::string &name) const {
    const auto found = variables.find(name);
    if (found != variables.end())
      return found->second;
    return parent ? parent->lookUp(name) : Undefined{name};
  }
};

/// Templates ask `messages != none` or `name in tools_by_name` in loops, and these read little.
size_t costOfComparing(std::string_view symbol, const Value &left, const Value &right) {
  if (symbol.ends_with("in"))
    return left.bytes() + (right.as<Mapping>() ? 0 : right.bytes());
  return left.hasSameType(right) && !left.as<std::string>() ? left.bytes() + right.bytes()
                                                            : std::min(left.bytes(), right.bytes());
}

class Interpreter {
public:
  explicit Interpreter(const Variables &inputs) : top_{nullptr, inputs}, budget_(inputs) {
    top_.variables.merge(globalFunctions(namespaces_));
  }

  std::string run(const Node &root) {
    std::string out;
    try {
      enter(root, {&top_}, out);
    } catch (const Error &error) {
      throw Error("line {}: {}", line_, error.what());
    }
    return out;
  }

private:
  enum class Flow { Next, Break, Continue };

  Flow enter(const Node &body, Scope scope, std::string &out);
  Flow execute(const Node &node, Scope &scope, std::string &out);
  Flow executeLoop(const Node &node, const Value &sequence, int64_t depth, const Scope &scope,
                   std::string &out);
  void assign(const Node &target, const Value &value, Scope &scope);
  Value evaluate(const Node &node, const Scope &scope);
  Value evaluateOperator(const Node &node, const Scope &scope);
  Value evaluateComparison(const Node &node, const Scope &scope);
  Value evaluateDict(const Node &node, const Scope &scope);
  Value evaluateCall(const Node &node, const Scope &scope);
  Arguments evaluateArguments(std::span<const Node> nodes, const Scope &scope);
  Value defineMacro(const Node &macro, const Scope &scope);
  Value callMacro(const Node &macro, const Arguments &arguments, const Scope &definedIn);

  std::forward_list<Variables> namespaces_;
  Scope top_;
  Budget budget_;
  int line_ = 1;
};

Interpreter::Flow Interpreter::enter(const Node &body, Scope scope, std::string &out) {
  for (const std::string &name : body.hidden) {
    budget_.spend(kValueOverheadBytes + name.size());
    scope.variables.emplace(name, Undefined{name});
  }
  return execute(body, scope, out);
}

Interpreter::Flow Interpreter::execute(const Node &node, Scope &scope, std::string &out) {
  const NestingGuard step = budget_.step();
  const std::vector<Node> &children = node.children;
  switch (node.kind) {
  case Kind::Block:
  case Kind::Scope:
    for (const Node &statement : children)
      if (const Flow flow = execute(statement, scope, out); flow != Flow::Next)
        return flow;
    return Flow::Next;
  case Kind::Output:
    checkSize(out.append(toText(budget_.paidFor(evaluate(children[0], scope)))).size());
    return Flow::Next;
  case Kind::If:
    for (size_t branch = 0; branch < children.size(); branch += 2)
      if (evaluate(children[branch], scope).truthy())
        return execute(children[branch + 1], scope, out);
    return Flow::Next;
  case Kind::For:
    return executeLoop(node, evaluate(children[1], scope), 0, scope, out);
  case Kind::Set:
    assign(children[0], evaluate(children[1], scope), scope);
    return Flow::Next;
  case Kind::With: {
    Scope inner{&scope};
    assign(children[0], evaluate(children[1], scope), inner);
    return enter(children[2], std::move(inner), out);
  }
  default:
    return node.kind == Kind::Break ? Flow::Break : Flow::Continue;
  }
}

/// Each turn has a scope of its own, so only a namespace carries a value out of it.
Interpreter::Flow Interpreter::executeLoop(const Node &node, const Value &sequence, int64_t depth,
                                           const Scope &scope, std::string &out) {
  const auto turnFor = [&](const Value &item) {
    Scope turn{&scope};
    assign(node.children[0], item, turn);
    return turn;
  };
  Loop::Parts parts{sequence.itemsOnDemand(), nullptr, depth};
  budget_.spend(parts.candidates.size() * kValueOverheadBytes);
  parts.keeps = [&](const Value &item) {
    const Node &condition = node.children[2];
    return (condition.kind == Kind::Literal ? condition.value : evaluate(condition, turnFor(item)))
        .truthy();
  };
  if (node.name == "recursive")
    parts.recurse = [&](const Value &inner) -> Value {
      std::string captured;
      executeLoop(node, inner, depth + 1, scope, captured);
      return captured;
    };
  const auto loop = std::make_shared<Loop>(std::move(parts));
  const Value loopVariable = loop->asValue();

  bool finishedATurn = false; // In Jinja, a turn that `break` or `continue` ends does not count.
  Flow flow = Flow::Next;
  for (std::optional<Value> item; flow != Flow::Break && (item = loop->advance());) {
    Scope turn = turnFor(*item);
    turn.variables["loop"] = loopVariable;
    flow = enter(node.children[3], std::move(turn), out);
    finishedATurn |= flow == Flow::Next;
  }
  if (const auto *generator = sequence.as<Generator>(); generator && flow != Flow::Break)
    generator->state = Generator::State::Exhausted;
  return finishedATurn ? Flow::Next : enter(node.children[4], {&scope}, out);
}

void Interpreter::assign(const Node &target, const Value &value, Scope &scope) {
  budget_.spend(kValueOverheadBytes + target.name.size());
  if (target.kind == Kind::Variable) {
    scope.variables[target.name] = value;
  } else if (target.kind == Kind::Attribute) {
    const Value object = evaluate(target.children[0], scope);
    if (!object.as<Variables *>())
      throw Error("cannot set a member of {}, only of a namespace", object.describe());
    setMember(**object.as<Variables *>(), budget_.paidFor(target.children[1].value).string(),
              value);
  } else {
    const List parts = unpack(value, target.children.size());
    for (size_t at = 0; at < parts.size(); ++at)
      assign(target.children[at], parts[at], scope);
  }
}

Value Interpreter::evaluate(const Node &node, const Scope &scope) {
  const NestingGuard step = budget_.step();
  budget_.spend(node.name.size());
  line_ = node.line;
  const auto child = [&](size_t index) { return evaluate(node.children[index], scope); };
  switch (node.kind) {
  case Kind::Literal:
    return node.value;
  case Kind::Variable:
    return scope.lookUp(node.name);
  case Kind::List:
  case Kind::Tuple:
    return {evaluateArguments(node.children, scope).positional,
            node.kind == Kind::List ? Sequence::Plain : Sequence::Tuple};
  case Kind::Dict:
    return evaluateDict(node, scope);
  case Kind::Attribute:
    return getAttribute(child(0), budget_.paidFor(node.children[1].value));
  case Kind::Item: {
    const Value object = child(0);
    budget_.spend(object.as<std::string>() ? object.bytes() : 0);
    return getItem(object, budget_.paidFor(child(1)));
  }
  case Kind::Slice: {
    const List parts = evaluateArguments(node.children, scope).positional;
    budget_.spend(parts[0].shallowBytes());
    return getSlice(parts[0], parts[1], parts[2], parts[3]);
  }
  case Kind::Operator:
    return evaluateOperator(node, scope);
  case Kind::Comparison:
    return evaluateComparison(node, scope);
  case Kind::Sign:
    return applySign(node.name, child(0));
  case Kind::Not:
    return !child(0).truthy();
  case Kind::Conditional:
    return child(child(1).truthy() ? 0 : 2);
  case Kind::Macro:
    return defineMacro(node, scope);
  case Kind::Scope: {
    std::string captured;
    enter(node, {&scope}, captured);
    return captured;
  }
  default:
    return evaluateCall(node, scope);
  }
}

Value Interpreter::evaluateOperator(const Node &node, const Scope &scope) {
  Value left = evaluate(node.children[0], scope);
  if (node.name == "and" || node.name == "or") {
    if (left.truthy() == (node.name == "or"))
      return left;
    return evaluate(node.children[1], scope);
  }
  const Value right = evaluate(node.children[1], scope);
  if (node.name != "+") // It shares the items of lists.
    budget_.spend(left.bytes() + right.bytes());
  Value result = applyOperator(node.name, left, right);
  budget_.spend(result.shallowBytes());
  return result;
}

Value Interpreter::evaluateComparison(const Node &node, const Scope &scope) {
  Value left = evaluate(node.children[0], scope);
  for (const Node &link : std::span(node.children).subspan(1)) {
    Value right = evaluate(link.children[0], scope);
    budget_.spend(costOfComparing(link.name, left, right));
    if (!applyOperator(link.name, left, right).truthy())
      return false;
    left = std::move(right);
  }
  return true;
}

Value Interpreter::evaluateDict(const Node &node, const Scope &scope) {
  const List parts = evaluateArguments(node.children, scope).positional;
  Mapping mapping;
  for (size_t at = 0; at < parts.size(); at += 2)
    mapping.set(budget_.paidFor(parts[at]), parts[at + 1]);
  return mapping;
}

/// A Call, Filter or Test.
Value Interpreter::evaluateCall(const Node &node, const Scope &scope) {
  const Value subject = evaluate(node.children[0], scope);
  const Arguments arguments = evaluateArguments(std::span(node.children).subspan(1), scope);
  line_ = node.line;
  budget_.spend(arguments.positional.size() * kValueOverheadBytes);
  if (node.kind == Kind::Test)
    return applyTest(subject, node.name, arguments, budget_);
  if (node.kind == Kind::Filter)
    return applyFilter(subject, node.name, arguments, budget_);
  if (!subject.as<Object>())
    throw Error("cannot call {}", subject.describe());
  if (!subject.as<Object>()->paysForItself)
    budget_.spend(subject.bytes() + arguments.bytes());
  return budget_.paidFor(subject.as<Object>()->call(arguments));
}

Arguments Interpreter::evaluateArguments(std::span<const Node> nodes, const Scope &scope) {
  Arguments arguments;
  for (const Node &node : nodes) {
    budget_.spend(node.name.size());
    if (node.kind != Kind::Keyword)
      arguments.positional.push_back(evaluate(node, scope));
    else if (node.name.starts_with('*'))
      arguments.spread(budget_.paidFor(evaluate(node.children[0], scope)), node.name == "**");
    else
      arguments.named.emplace_back(node.name, evaluate(node.children[0], scope));
  }
  return arguments;
}

Value Interpreter::defineMacro(const Node &macro, const Scope &scope) {
  if (!scope.self)
    scope.self = std::make_shared<const Scope *>(&scope);
  const auto call = [this, &macro, home = std::weak_ptr(scope.self)](const Arguments &given) {
    if (home.expired())
      throw Error("calling a macro after the end of its scope is not supported");
    return callMacro(macro, given, **home.lock());
  };
  return Object{.description = "a macro", .call = call, .paysForItself = true};
}

Value Interpreter::callMacro(const Node &macro, const Arguments &arguments,
                             const Scope &definedIn) {
  Scope scope{&definedIn};
  for (const Node *parameter : bindMacroArguments(macro, arguments, scope.variables, budget_))
    scope.variables[parameter->name] = evaluate(parameter->children[0], scope);
  return evaluate(macro.children.back(), scope);
}

} // namespace

std::string render(const Node &root, const Variables &inputs) {
  return Interpreter(inputs).run(root);
}

} // namespace llmc::jinja
