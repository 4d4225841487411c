#include "runtime/train/TurnText.h"

#include "runtime/text/Conversation.h"

namespace llmc {
namespace {

/// Stands for an answer's content. Its ends are private-use characters, which no real one shares.
constexpr std::string_view kPlainAnswer = "\U0010FFFDanswer\U0010FFFD";
/// More than a template puts between the earlier turns and an answer's content.
constexpr size_t kMaxHeaderBytes = 256;

size_t sharedStart(std::string_view left, std::string_view right) {
  return std::ranges::mismatch(left, right).in1 - left.begin();
}

size_t sharedEnd(std::string_view left, std::string_view right) {
  return std::mismatch(left.rbegin(), left.rend(), right.rbegin(), right.rend()).first -
         left.rbegin();
}

bool isInsideCharacter(std::string_view text, size_t at) {
  return at < text.size() && (static_cast<uint8_t>(text[at]) & 0xC0) == 0x80;
}

/// The conversation with its own last turn, and with a plain answer in that place.
struct Renderings {
  std::string whole, plain;

  std::optional<std::string_view> closing() const {
    const size_t at = plain.rfind(kPlainAnswer);
    if (at == std::string::npos)
      return std::nullopt;
    return std::string_view(plain).substr(at + kPlainAnswer.size());
  }
};

Result<Renderings> renderBoth(const ChatTemplate &chat, Conversation conversation,
                              bool addGenerationPrompt) {
  Renderings texts;
  LLMC_ASSIGN(texts.whole, chat.render(conversation, addGenerationPrompt));
  conversation.messages.back() = chatMessage("assistant", kPlainAnswer);
  Result<std::string> plain = chat.render(conversation, addGenerationPrompt);
  texts.plain = plain.ok() ? *std::move(plain) : texts.whole;
  return texts;
}

/// How many bytes lie between the content of the last message but one and that of a plain answer.
size_t gapBeforeAnswer(const ChatTemplate &chat, Conversation earlier) {
  earlier.messages.back()["content"] = kPlainAnswer;
  earlier.messages.push_back(chatMessage("assistant", kPlainAnswer));
  const Result<std::string> text = chat.render(earlier, false);
  const size_t last = text.ok() ? text->rfind(kPlainAnswer) : 0;
  const size_t before = last > 0 && last != std::string::npos ? text->rfind(kPlainAnswer, last - 1)
                                                              : std::string::npos;
  return before == std::string::npos ? kMaxHeaderBytes : last - before - kPlainAnswer.size();
}

/// Where the prompt ends, and where the turn begins in the whole conversation.
struct Seam {
  size_t prompt = 0, whole = 0;
};

/// For a prompt that is no prefix of `whole`: it opens a thought that the turn does not have, say,
/// or earlier turns look different once they are answered. The seam is where the texts before it
/// agree the longest, from `least` up to the prompt's end and to `content` in the whole.
Result<Seam> findSeam(std::string_view prompt, std::string_view whole, Seam least, size_t content) {
  const auto from = [](size_t first, size_t last) {
    return std::clamp(first, last - std::min(last, kMaxHeaderBytes), last);
  };
  Seam best;
  size_t longest = 0;
  for (size_t end = from(least.prompt, prompt.size()); end <= prompt.size(); ++end) {
    for (size_t start = from(least.whole, content); start <= content; ++start) {
      if (isInsideCharacter(prompt, end) || isInsideCharacter(whole, start))
        continue;
      const size_t length = sharedEnd(prompt.substr(0, end), whole.substr(0, start));
      if (length >= longest) {
        longest = length;
        best = {end, start};
      }
    }
  }
  if (longest == 0)
    return fail("the chat template's generation prompt does not lead to the turn that it renders");
  // The turn may have the thought that the prompt opens, which a plain answer lacks.
  if (const std::string_view rest = prompt.substr(best.prompt);
      whole.substr(best.whole).starts_with(rest))
    return Seam{prompt.size(), best.whole + rest.size()};
  return best;
}

} // namespace

Result<TurnText> renderLastTurn(const ChatTemplate &chat, Conversation conversation) {
  LLMC_ASSIGN(Renderings texts, renderBoth(chat, conversation, false));
  // Some templates close a turn only when another follows.
  if (const auto closing = texts.closing();
      closing && closing->find_first_not_of(" \n") == closing->npos) {
    Result<Renderings> followed = renderBoth(chat, conversation, true);
    if (followed.ok() && followed->whole.ends_with(followed->closing().value_or("")))
      texts = *std::move(followed);
  }

  conversation.messages.erase(conversation.messages.size() - 1);
  LLMC_ASSIGN(const std::string prompt, chat.render(conversation, true));
  Seam seam{prompt.size(), prompt.size()};
  if (!texts.whole.starts_with(prompt)) {
    LLMC_ASSIGN(const std::string history, chat.render(conversation, false));
    const size_t content = sharedStart(texts.whole, texts.closing() ? texts.plain : prompt);
    // An earlier turn has the same header, so the search must not reach it.
    const size_t answer = std::min(texts.plain.rfind(kPlainAnswer), texts.plain.size());
    const Seam least{sharedStart(prompt, history),
                     answer - std::min(answer, gapBeforeAnswer(chat, conversation))};
    LLMC_ASSIGN(seam, findSeam(prompt, texts.whole, least, content));
  }

  TurnText text{.prompt = prompt.substr(0, seam.prompt),
                .promptIsWhole = seam.prompt == prompt.size(),
                .turn = texts.whole.substr(seam.whole)};
  if (const auto closing = texts.closing(); closing && text.turn.ends_with(*closing))
    text.closing = *closing;
  return text;
}

} // namespace llmc
