// Recursive descent over Jinja's expressions.
#pragma once

#include "runtime/text/jinja/Budget.h"
#include "runtime/text/jinja/Lexer.h"
#include "runtime/text/jinja/Syntax.h"

namespace llmc::jinja {

class ExpressionParser {
public:
  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token &peek(size_t ahead = 0) const {
    return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
  }

protected:
  const Token &next();
  bool at(std::string_view spelling) const { return peek().spelling == spelling; }
  bool accept(std::string_view spelling);
  void expect(std::string_view spelling);
  std::string expectName();
  [[noreturn]] void unexpected(std::string_view expected) const;

  /// Makes a node on the current line.
  template <typename... Children>
  Node make(Node::Kind kind, std::string name = {}, Children... children) const {
    Node node{kind, tokens_[position_ - (position_ > 0)].line, std::move(name)};
    (append(node, std::move(children)), ...);
    return node;
  }
  Node literal(Value value) const;
  static void append(Node &parent, Node child);

  Node parseExpression();
  /// An expression that leaves a following `if` alone.
  Node parseOr() { return parseOperators(0); }
  /// An expression, or several with commas between them, up to the end of the tag.
  Node parseTuple(bool withConditions = true);
  Node parseFilter(Node value);

  int depth_ = 0;

private:
  Node parseOperators(size_t level);
  Node parseComparison();
  Node parseSigned();
  Node parsePrimary();
  Node parseBracketed();
  Node parsePostfixes(Node node);
  Node parseSubscript(Node object);
  Node parseFilters(Node node);
  Node parseTest(Node value);
  /// Adds the arguments in parentheses, if any follow.
  Node parseArguments(Node call);

  std::vector<Token> tokens_;
  size_t position_ = 0;
};

} // namespace llmc::jinja
