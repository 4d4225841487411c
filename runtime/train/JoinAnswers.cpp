// Rendering each answer after all that came before it takes time in the square of their number. So
// once a row has a few, the next is rendered in a window: the system messages, the last question,
// and all from the answer before. The row is then checked against one rendering of the whole.
#include "runtime/train/JoinAnswers.h"

namespace llmc {
namespace {

using Rows = std::vector<EncodedRow>;

constexpr int64_t kAnswersBeforeWindows = 3;

void appendMessages(Conversation &to, const Conversation &from, size_t first, size_t end) {
  for (size_t index = first; index < end; ++index)
    to.messages.push_back(from.messages[index]);
}

Conversation firstMessages(const Conversation &conversation, size_t count) {
  Conversation start{OrderedJson::array(), conversation.tools, conversation.variables};
  appendMessages(start, conversation, 0, count);
  return start;
}

class Joiner {
public:
  Joiner(const Conversation &conversation, int64_t maxInputs, const EncodeAnswer &encode)
      : conversation_(conversation), maxInputs_(maxInputs), encode_(encode) {
    while (systemMessages_ < conversation.messages.size() &&
           (hasRole(systemMessages_, "system") || hasRole(systemMessages_, "developer")))
      ++systemMessages_;
  }

  /// Nothing if the windows misled, as they do where a template numbers the turns.
  Result<std::optional<Rows>> join(std::span<const size_t> answers, bool useWindows) && {
    Rows rows;
    int64_t joined = 0;
    bool unchecked = false;
    for (size_t tooLongAt = 0; const size_t answer : answers) {
      // Only a new question shortens a prompt, where the template then drops old reasoning.
      if (question_ < tooLongAt) {
        moveTo(answer);
        if (question_ < tooLongAt)
          continue;
      }
      if (useWindows && joined >= kAnswersBeforeWindows && extendInWindow(rows.back(), answer)) {
        unchecked = true;
      } else {
        LLMC_ASSIGN(EncodedRow row, encode_(upTo(conversation_, answer)));
        if (rows.empty() || !extend(rows.back(), rows.back().tokens, row)) {
          if (unchecked && !isAsRendered(rows.back()))
            return std::optional<Rows>();
          rows.push_back(std::move(row));
          joined = 0;
        }
        unchecked = false;
      }
      ++joined;
      moveTo(answer);
      if (rows.back().promptLength > maxInputs_) {
        tooLongAt = answer;
        if (hasRole(answer - 1, "user"))
          break;
      }
    }
    if (unchecked && !isAsRendered(rows.back()))
      return std::optional<Rows>();
    return std::optional(std::move(rows));
  }

private:
  bool hasRole(size_t index, const char *role) const {
    return conversation_.messages[index]["role"] == role;
  }

  void moveTo(size_t answer) {
    for (; previous_ < answer; ++previous_)
      question_ = hasRole(previous_, "user") ? previous_ : question_;
  }

  /// Appends to `row` what `next` has after `before`, if its prompt starts with that.
  bool extend(EncodedRow &row, std::span<const int32_t> before, const EncodedRow &next) const {
    const int64_t known = std::ssize(before), length = std::ssize(row.tokens);
    const int64_t prompt = next.promptLength.value_or(0);
    if (row.example().targets() < 1 || next.example().targets() < 1 || known > prompt ||
        length + next.example().inputs() - known > maxInputs_ ||
        !std::equal(before.begin(), before.end(), next.tokens.begin()))
      return false;
    row.gaps.push_back({length, length + prompt - known});
    row.tokens.insert(row.tokens.end(), next.tokens.begin() + known, next.tokens.end());
    return true;
  }

  bool extendInWindow(EncodedRow &row, size_t answer) const {
    Conversation window = firstMessages(conversation_, systemMessages_);
    appendMessages(window, conversation_, std::max(question_, systemMessages_), question_ + 1);
    appendMessages(window, conversation_, previous_, previous_ + 1);
    const Result<EncodedRow> before = encode_(window);
    appendMessages(window, conversation_, previous_ + 1, answer + 1);
    const Result<EncodedRow> next = encode_(std::move(window));
    // A generation prompt may depend on turns that the window lacks. The answer before shows that.
    return before.ok() && next.ok() &&
           before->example().targets() == std::ssize(row.tokens) - row.gaps.back().end &&
           extend(row, before->tokens, *next);
  }

  bool isAsRendered(const EncodedRow &row) const {
    const Result<EncodedRow> whole = encode_(upTo(conversation_, previous_));
    return whole.ok() && whole->tokens == row.tokens && whole->promptLength == row.gaps.back().end;
  }

  const Conversation &conversation_;
  int64_t maxInputs_;
  const EncodeAnswer &encode_;
  size_t systemMessages_ = 0;
  size_t previous_ = 0; ///< The last answer so far.
  size_t question_ = 0; ///< The last user's message before that, or else the first message.
};

} // namespace

Conversation upTo(const Conversation &conversation, size_t last) {
  return firstMessages(conversation, last + 1);
}

Result<Rows> joinAnswers(const Conversation &conversation, std::span<const size_t> answers,
                         int64_t maxInputs, const EncodeAnswer &encode) {
  LLMC_ASSIGN(auto rows, Joiner(conversation, maxInputs, encode).join(answers, true));
  if (!rows) {
    LLMC_ASSIGN(rows, Joiner(conversation, maxInputs, encode).join(answers, false));
  }
  return *std::move(rows);
}

} // namespace llmc
