// Splits a model's reply into its reasoning, its content and its tool calls, as the text arrives.
#pragma once

#include "runtime/base/Json.h"
#include "runtime/text/reply/ToolCalls.h"

namespace llmc {

/// A reply, or a piece of one. However the text was cut, the pieces join to the same reply.
struct Reply {
  std::string reasoning, content;
  std::vector<ToolCall> calls;

  bool empty() const { return reasoning.empty() && content.empty() && calls.empty(); }
  void append(const Reply &more);
  bool operator==(const Reply &) const = default;
};

/// It holds back text that may begin a mark, blanks that may stand before one, and a call until it
/// is whole. A call that is malformed or cut off is content, with its marks.
class ReplyParser {
public:
  explicit ReplyParser(ReplySyntax syntax);

  Reply push(std::string_view text);
  /// No more text will come.
  Reply finish();

private:
  enum class Part : uint8_t { Start, Header, Thought, Content, Call };

  // Each returns false if it needs more text.
  bool readStart();
  bool readHeader();
  bool readText(std::string_view mark, std::string &into, Part next);
  bool readCall();
  /// Where the call's body ends in `pending_`, if that has come.
  std::optional<size_t> findEndOfCall();
  void dropBlanks();
  Reply read();

  ReplySyntax syntax_;
  Part part_ = Part::Start;
  std::string pending_;
  Reply reply_;
  bool ended_ = false, followsMark_ = false;
  int64_t calls_ = 0;

  /// Of the call that is being read.
  struct Scan {
    std::string opening; ///< Its mark, and the blanks before it.
    size_t done = 0;
    int64_t depth = 0;
    char quote = 0;
    bool isEscaped = false;
  } scan_;
};

Reply parseReply(ReplySyntax syntax, std::string_view text);

/// As the assistant's turn of a conversation, which a chat template takes.
OrderedJson messageOf(const Reply &reply);

} // namespace llmc
