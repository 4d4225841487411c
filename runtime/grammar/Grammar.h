// Holds an answer to a JSON Schema, a regular expression or a tool's call, through XGrammar.
#pragma once

#include "runtime/text/Tokenizer.h"

#include <chrono>
#include <functional>
#include <future>

namespace llmc {

/// The texts that an answer may be.
struct Pattern {
  enum class Kind : uint8_t {
    Literal,
    Json,      ///< On one line, by the schema in `text`.
    Arguments, ///< The same in a model's own notation, which XGrammar knows as `style`.
    Regex,
    Until, ///< Anything, and then `text`.
    Sequence,
    Choice,
  };

  Kind kind = Kind::Literal;
  std::string text;
  std::vector<Pattern> parts; ///< Of a sequence or a choice.
  std::string style;
  std::string quote; ///< The mark around the strings of that notation, if it has one.
};

/// A pattern, compiled for one vocabulary.
class Grammar;

/// Any thread may use it. It keeps the grammars that it made last.
class GrammarCompiler {
public:
  /// Of the special tokens, an answer can have only the `marks`, and only where its pattern spells
  /// one.
  GrammarCompiler(const Tokenizer &tokenizer, int64_t vocabulary, std::span<const int32_t> marks);
  ~GrammarCompiler();

  /// Refuses a schema with a keyword that it could not hold an answer to.
  Result<std::shared_ptr<const Grammar>> compile(const Pattern &pattern) const;

private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Follows one answer. Finding what may come next can take long, so another thread does it.
class GrammarMatcher {
public:
  /// The `ends` are allowed wherever the answer is whole, and nowhere else.
  GrammarMatcher(std::shared_ptr<const Grammar> grammar, std::vector<int32_t> ends);
  ~GrammarMatcher();

  /// Also finds what may follow each of the `drafts`, as far as they are allowed. It stays ready
  /// while it advances over those.
  void lookAhead(std::vector<int32_t> drafts);
  bool isReadyBy(std::chrono::steady_clock::time_point deadline) const;

  // These need it to be ready.
  /// Takes an allowed token.
  void advance(int32_t token);
  int64_t allowedDrafts() const;
  /// Whether the answer is whole after so many drafts, and nothing can follow.
  bool isOver(int64_t drafts = 0) const;
  /// A bit for each token.
  std::span<const uint32_t> allowed(int64_t drafts = 0) const;
  bool allowsAnyBut(std::span<const int32_t> bans) const;

private:
  struct State;

  /// Takes back the drafts, and then does `work`, on another thread.
  void start(std::function<void(State &)> work);

  std::shared_ptr<State> state_;
  std::future<void> ready_;
};

} // namespace llmc
