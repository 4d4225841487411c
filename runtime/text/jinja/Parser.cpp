#include "runtime/text/Unicode.h"
#include "runtime/text/jinja/ExpressionParser.h"
#include "runtime/text/jinja/Members.h"
#include "runtime/text/jinja/Resolve.h"

#include <set>
#include <utility>

namespace llmc::jinja {
namespace {

using Kind = Node::Kind;

class Parser : public ExpressionParser {
public:
  using ExpressionParser::ExpressionParser;

  Node parseTemplate() {
    Node block = parseBlock(Kind::Scope);
    if (accept("{%"))
      throw Error("{} has nothing to end or continue", excerpt(peek().spelling));
    return block;
  }

private:
  /// Stops before the end, or before a tag that ends or continues an enclosing one.
  Node parseBlock(Kind kind);
  Node parseStatement();
  Node parseIf();
  Node parseFor();
  Node parseSet();
  Node parseWith();
  Node parseMacro();
  Node parseCallBlock();
  /// Adds the parameters, which are in parentheses.
  void parseParameters(Node &macro);
  /// A body up to `endTag`, with the filters that its tag names.
  Node parseFilteredBody(bool startsWithFilter, std::string_view endTag);
  Node parseTarget(bool allowsMembers = false);
  Node parseOneTarget(bool allowsMembers);
  /// What follows a tag's own words: its "%}" and the block that it opens.
  Node parseBody(Kind kind = Kind::Scope);
  /// A body whose output is captured, and which `break` therefore cannot leave.
  Node parseCapturedBody();
  bool acceptTag(std::string_view name);
  void expectEndTag(std::string_view name);

  int loops_ = 0;
};

Node Parser::parseBlock(Kind kind) {
  const NestingGuard guard(depth_, kMaxNesting);
  Node block = make(kind);
  while (peek().kind != Token::Kind::End) {
    if (peek().kind == Token::Kind::Text) {
      append(block, make(Kind::Output, "", literal(next().value)));
    } else if (accept("{{")) {
      append(block, make(Kind::Output, "", parseTuple()));
      expect("}}");
    } else if (const std::string &tag = peek(1).spelling;
               tag.starts_with("end") || tag == "else" || tag == "elif") {
      break;
    } else {
      expect("{%");
      append(block, parseStatement());
      expect("%}");
    }
  }
  return block;
}

Node Parser::parseStatement() {
  if (accept("if"))
    return parseIf();
  if (accept("for"))
    return parseFor();
  if (accept("set"))
    return parseSet();
  if (accept("macro"))
    return parseMacro();
  if (accept("with"))
    return parseWith();
  if (accept("call"))
    return make(Kind::Output, "", parseCallBlock());
  if (accept("filter"))
    return make(Kind::Output, "", parseFilteredBody(/*startsWithFilter=*/true, "endfilter"));
  if (accept("generation")) { // Marks the assistant's words for training, and prints them.
    Node output = make(Kind::Output, "", parseCapturedBody());
    expectEndTag("endgeneration");
    return output;
  }
  if (!at("break") && !at("continue"))
    throw Error("the tag {} is not supported", excerpt(expectName()));
  if (loops_ == 0)
    throw Error("{} is outside a loop", excerpt(peek().spelling));
  return make(next().spelling == "break" ? Kind::Break : Kind::Continue);
}

Node Parser::parseIf() {
  Node node = make(Kind::If);
  do {
    append(node, parseTuple(/*withConditions=*/false));
    append(node, parseBody(Kind::Block));
  } while (acceptTag("elif"));
  if (acceptTag("else")) {
    append(node, literal(true));
    append(node, parseBody(Kind::Block));
  }
  expectEndTag("endif");
  return node;
}

Node Parser::parseFor() {
  Node node = make(Kind::For);
  {
    const NestingGuard loop(loops_, kMaxNesting);
    append(node, parseTarget());
    expect("in");
    append(node, parseTuple(/*withConditions=*/false));
    append(node, accept("if") ? parseExpression() : literal(true));
    node.name = accept("recursive") ? "recursive" : "";
    append(node, parseBody());
  }
  append(node, acceptTag("else") ? parseBody() : make(Kind::Scope));
  expectEndTag("endfor");
  return node;
}

Node Parser::parseSet() {
  Node node = make(Kind::Set, "", parseTarget(/*allowsMembers=*/true));
  append(node,
         accept("=") ? parseTuple() : parseFilteredBody(/*startsWithFilter=*/false, "endset"));
  return node;
}

Node Parser::parseWith() {
  Node targets = make(Kind::Tuple), values = make(Kind::Tuple);
  while (!at("%}")) {
    if (!targets.children.empty())
      expect(",");
    append(targets, parseTarget());
    expect("=");
    append(values, parseExpression());
  }
  Node node = make(Kind::With, "", std::move(targets), std::move(values), parseBody());
  expectEndTag("endwith");
  return node;
}

Node Parser::parseMacro() {
  Node macro = make(Kind::Macro, expectName());
  Node target = make(Kind::Variable, macro.name);
  parseParameters(macro);
  append(macro, parseCapturedBody());
  expectEndTag("endmacro");
  return make(Kind::Set, "", std::move(target), std::move(macro));
}

/// The body becomes a macro, which the callee gets as `caller`.
Node Parser::parseCallBlock() {
  Node caller = make(Kind::Macro, "caller");
  if (at("("))
    parseParameters(caller);
  Node call = parseExpression();
  if (call.kind != Kind::Call)
    throw Error("a call block needs a call");
  append(caller, parseCapturedBody());
  append(call, make(Kind::Keyword, "caller", std::move(caller)));
  expectEndTag("endcall");
  return call;
}

void Parser::parseParameters(Node &macro) {
  expect("(");
  std::set<std::string> names;
  for (bool hasDefault = false; !accept(")");) {
    if (!names.empty())
      expect(",");
    Node parameter = make(Kind::Keyword, expectName());
    if (!names.insert(parameter.name).second)
      throw Error("the parameter {} is there twice", excerpt(parameter.name));
    hasDefault |= at("=");
    if (hasDefault) {
      expect("=");
      append(parameter, parseExpression());
    }
    append(macro, std::move(parameter));
  }
}

Node Parser::parseFilteredBody(bool startsWithFilter, std::string_view endTag) {
  // The body comes after its filters, so they are parsed around an empty one.
  Node node = make(Kind::Scope);
  int filters = 0;
  for (; (startsWithFilter && filters == 0) || accept("|"); ++filters)
    node = parseFilter(std::move(node));
  Node body = parseCapturedBody();
  expectEndTag(endTag);
  const int height = std::max(node.height, body.height + filters);
  Node *innermost = &node;
  while (innermost->kind == Kind::Filter)
    innermost = innermost->children.data();
  *innermost = std::move(body);
  node.height = height;
  return node;
}

Node Parser::parseTarget(bool allowsMembers) {
  const NestingGuard guard(depth_, kMaxNesting);
  Node first = parseOneTarget(allowsMembers);
  if (!at(","))
    return first;
  Node tuple = make(Kind::Tuple, "", std::move(first));
  while (accept(",") && !at(")"))
    append(tuple, parseOneTarget(allowsMembers));
  return tuple;
}

Node Parser::parseOneTarget(bool allowsMembers) {
  if (accept("(")) {
    Node inner = parseTarget();
    expect(")");
    return inner;
  }
  Node variable = make(Kind::Variable, expectName());
  if (allowsMembers && accept("."))
    return make(Kind::Attribute, "", std::move(variable), literal(expectName()));
  if (isListed(variable.name, " true false none True False None ") ||
      (variable.name == "loop" && loops_ > 0))
    throw Error("cannot assign to {}", excerpt(variable.name));
  return variable;
}

Node Parser::parseBody(Kind kind) {
  accept(":");
  expect("%}");
  return parseBlock(kind);
}

Node Parser::parseCapturedBody() {
  const int outerLoops = std::exchange(loops_, 0);
  Node body = parseBody();
  loops_ = outerLoops;
  return body;
}

bool Parser::acceptTag(std::string_view name) {
  return peek(1).spelling == name && accept("{%") && accept(name);
}

void Parser::expectEndTag(std::string_view name) {
  accept("{%");
  expect(name);
}

} // namespace

Node parse(std::string_view source) {
  Parser parser(tokenize(source));
  Node root{};
  try {
    root = parser.parseTemplate();
  } catch (const Error &error) {
    throw Error("line {}: {}", parser.peek().line, error.what());
  }
  resolveNames(root);
  return root;
}

} // namespace llmc::jinja
