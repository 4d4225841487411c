// The syntax tree of a template.
#pragma once

#include "runtime/text/jinja/Value.h"

namespace llmc::jinja {

struct Node {
  /// Each comment lists the children.
  enum class Kind {
    Block,       ///< statements
    Scope,       ///< statements with variables of their own. As an expression, it is their output.
    Output,      ///< value
    If,          ///< (condition, Block) for each branch
    For,         ///< target, sequence, condition, body, Scope for `else`. May be named "recursive".
    Set,         ///< target, value. A target is a Variable, an Attribute, or a Tuple of targets.
    With,        ///< a Tuple of targets, a Tuple of values, Scope
    Break,       ///< none
    Continue,    ///< none
    Macro,       ///< a Keyword for each parameter, with its default if it has one, then a Scope
    Literal,     ///< none
    Variable,    ///< none
    List,        ///< items
    Tuple,       ///< items
    Dict,        ///< (key, value) for each entry
    Attribute,   ///< object, name
    Item,        ///< object, key
    Slice,       ///< object, start, stop, step
    Call,        ///< callee, arguments
    Filter,      ///< value, arguments
    Test,        ///< value, arguments
    Keyword,     ///< the value of a named argument, or of "*" or "**"
    Operator,    ///< left, right
    Sign,        ///< operand
    Comparison,  ///< operand, then a Keyword with each operator and its right operand
    Not,         ///< operand
    Conditional, ///< value if true, condition, value if false
  };

  Kind kind;
  int line;
  std::string name; ///< Of the variable, macro, filter, test, argument or operator.
  std::vector<Node> children;
  /// Of a literal. For a Macro, which of "caller", "kwargs" and "varargs" it reads, as a list.
  Value value;
  /// Of a Scope: the variables that are undefined at its start, whatever the inputs hold.
  std::vector<std::string> hidden;
  int height = 0; ///< At most kMaxNesting, so that walking the tree cannot overflow the stack.
};

/// Throws an Error that starts with the line.
Node parse(std::string_view source);

} // namespace llmc::jinja
