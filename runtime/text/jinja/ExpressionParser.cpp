#include "runtime/text/jinja/ExpressionParser.h"

#include "runtime/text/Unicode.h"

#include <algorithm>
#include <array>
#include <set>

namespace llmc::jinja {
namespace {

using Kind = Node::Kind;

/// Binary operators, from the loosest binding to the tightest.
constexpr std::array<std::array<std::string_view, 7>, 7> kOperators{
    {{"or"},
     {"and"},
     {"==", "!=", "<", "<=", ">", ">=", "in"},
     {"+", "-"},
     {"~"},
     {"*", "/", "//", "%"},
     {"**"}}};
constexpr size_t kComparisonLevel = 2;

bool isOperator(size_t level, std::string_view spelling) {
  return !spelling.empty() && std::ranges::count(kOperators[level], spelling) > 0;
}

} // namespace

const Token &ExpressionParser::next() {
  const Token &token = peek();
  position_ += token.kind != Token::Kind::End;
  return token;
}

bool ExpressionParser::accept(std::string_view spelling) {
  const bool found = at(spelling);
  position_ += found;
  return found;
}

void ExpressionParser::expect(std::string_view spelling) {
  if (!accept(spelling))
    unexpected(excerpt(spelling));
}

std::string ExpressionParser::expectName() {
  if (peek().kind != Token::Kind::Name)
    unexpected("a name");
  return next().spelling;
}

void ExpressionParser::unexpected(std::string_view expected) const {
  const Token &token = peek();
  throw Error("expected {}, found {}", expected,
              token.kind == Token::Kind::End ? "the end of the template"
              : token.spelling.empty()       ? token.value.describe()
                                             : excerpt(token.spelling));
}

Node ExpressionParser::literal(Value value) const {
  Node node = make(Kind::Literal);
  node.value = std::move(value);
  return node;
}

void ExpressionParser::append(Node &parent, Node child) {
  parent.height = std::max(parent.height, child.height + 1);
  if (parent.height > kMaxNesting)
    throw Error("the template is nested deeper than the limit of {}", kMaxNesting);
  parent.children.push_back(std::move(child));
}

Node ExpressionParser::parseExpression() {
  const NestingGuard guard(depth_, kMaxNesting);
  Node node = parseOr();
  while (accept("if")) {
    node = make(Kind::Conditional, "", std::move(node), parseOr());
    append(node, accept("else") ? parseExpression() : literal({}));
  }
  return node;
}

Node ExpressionParser::parseOperators(size_t level) {
  if (level == kOperators.size())
    return parseFilters(parseSigned());
  if (level == kComparisonLevel)
    return parseComparison();
  Node node = parseOperators(level + 1);
  while (isOperator(level, peek().spelling)) {
    node = make(Kind::Operator, next().spelling, std::move(node));
    append(node, parseOperators(level + 1));
  }
  return node;
}

Node ExpressionParser::parseComparison() {
  if (accept("not")) {
    const NestingGuard guard(depth_, kMaxNesting);
    return make(Kind::Not, "", parseComparison());
  }
  const auto atNotIn = [&] { return at("not") && peek(1).spelling == "in"; };
  const auto atOperator = [&] {
    return atNotIn() || isOperator(kComparisonLevel, peek().spelling);
  };
  Node first = parseOperators(kComparisonLevel + 1);
  if (!atOperator())
    return first;
  Node chain = make(Kind::Comparison, "", std::move(first));
  while (atOperator()) {
    std::string symbol = accept("not") ? "not " : "";
    symbol += next().spelling;
    append(chain, make(Kind::Keyword, std::move(symbol), parseOperators(kComparisonLevel + 1)));
  }
  return chain;
}

Node ExpressionParser::parseTuple(bool withConditions) {
  const auto parseItem = [&] { return withConditions ? parseExpression() : parseOr(); };
  Node first = parseItem();
  if (!at(","))
    return first;
  Node tuple = make(Kind::Tuple, "", std::move(first));
  while (accept(",") && !at("%}") && !at("}}"))
    append(tuple, parseItem());
  return tuple;
}

Node ExpressionParser::parseSigned() {
  if (!at("-") && !at("+"))
    return parsePostfixes(parsePrimary());
  const NestingGuard guard(depth_, kMaxNesting);
  Node node = make(Kind::Sign, next().spelling);
  append(node, parseSigned());
  return node;
}

Node ExpressionParser::parsePrimary() {
  if (peek().kind == Token::Kind::Literal) {
    const Value &value = next().value;
    if (!value.as<std::string>())
      return literal(value);
    std::string text = value.string();
    while (peek().kind == Token::Kind::Literal)
      text += next().value.string();
    return literal(std::move(text));
  }
  if (peek().kind != Token::Kind::Name)
    return parseBracketed();
  std::string name = next().spelling;
  if (name == "true" || name == "True" || name == "false" || name == "False")
    return literal(name.ends_with("rue"));
  if (name == "none" || name == "None")
    return literal(nullptr);
  return make(Kind::Variable, std::move(name));
}

/// A list, a mapping, a tuple or an expression in parentheses.
Node ExpressionParser::parseBracketed() {
  if (!at("(") && !at("[") && !at("{"))
    unexpected("an expression");
  const std::string_view closing = at("(") ? ")" : at("[") ? "]" : "}";
  next();
  Node node = make(closing == ")" ? Kind::Tuple : closing == "]" ? Kind::List : Kind::Dict);
  while (!accept(closing)) {
    Node item = parseExpression();
    if (closing == ")" && node.children.empty() && accept(")"))
      return item;
    append(node, std::move(item));
    if (node.kind == Kind::Dict) {
      expect(":");
      append(node, parseExpression());
    }
    if (!accept(",") && !at(closing))
      unexpected(excerpt(closing));
  }
  return node;
}

Node ExpressionParser::parsePostfixes(Node node) {
  while (true) {
    if (at("(")) {
      node = parseArguments(make(Kind::Call, "", std::move(node)));
    } else if (accept("[")) {
      node = parseSubscript(std::move(node));
    } else if (!accept(".")) {
      return node;
    } else if (peek().kind == Token::Kind::Literal) {
      node = make(Kind::Item, "", std::move(node), literal(next().value.integer()));
    } else {
      node = make(Kind::Attribute, "", std::move(node), literal(expectName()));
    }
  }
}

Node ExpressionParser::parseSubscript(Node object) {
  Node node =
      make(Kind::Item, "", std::move(object), at(":") ? literal(nullptr) : parseExpression());
  if (at(":")) {
    node.kind = Kind::Slice;
    for (int bound = 0; bound < 2; ++bound)
      append(node, accept(":") && !at(":") && !at("]") ? parseExpression() : literal(nullptr));
  }
  expect("]");
  return node;
}

Node ExpressionParser::parseFilter(Node value) {
  return parseArguments(make(Kind::Filter, expectName(), std::move(value)));
}

Node ExpressionParser::parseFilters(Node node) {
  while (true) {
    if (accept("|"))
      node = parseFilter(std::move(node));
    else if (accept("is"))
      node = parseTest(std::move(node));
    else
      return node;
  }
}

Node ExpressionParser::parseTest(Node value) {
  const bool negated = accept("not");
  Node test = make(Kind::Test, expectName(), std::move(value));
  // One argument needs no parentheses: `role is equalto "user"`.
  const bool atWord = peek().kind == Token::Kind::Name && !at("else") && !at("or") && !at("and");
  if (atWord || peek().kind == Token::Kind::Literal || at("[") || at("{"))
    append(test, parsePostfixes(parsePrimary()));
  else
    test = parseArguments(std::move(test));
  if (negated)
    return make(Kind::Not, "", std::move(test));
  return test;
}

Node ExpressionParser::parseArguments(Node call) {
  if (!accept("("))
    return call;
  std::set<std::string> names;
  while (!accept(")")) {
    if (const bool spreads = at("*") || at("**"); spreads || peek(1).spelling == "=") {
      if (names.contains("**"))
        unexpected("\")\"");
      std::string name = spreads ? next().spelling : expectName();
      if (!spreads)
        expect("=");
      if (!names.insert(name).second)
        throw Error("the argument {} is given twice", excerpt(name));
      append(call, make(Kind::Keyword, std::move(name), parseExpression()));
    } else if (!names.empty()) {
      unexpected("a named argument");
    } else {
      append(call, parseExpression());
    }
    if (!accept(",") && !at(")"))
      unexpected("\")\"");
  }
  return call;
}

} // namespace llmc::jinja
