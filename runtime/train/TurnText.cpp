#include "runtime/train/TurnText.h"

#include "runtime/text/Conversation.h"

#include <set>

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

bool isBlank(char byte) { return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n'; }

std::string withoutBlanks(std::string text) {
  std::erase_if(text, isBlank);
  return text;
}

/// Where the first `count` bytes that are no blanks end.
size_t endOfNonBlanks(std::string_view text, size_t count) {
  size_t at = 0;
  for (; count > 0; ++at)
    count -= isBlank(text[at]) ? 0 : 1;
  return at;
}

/// The conversation with its own last turn, and with a plain answer in that place.
struct Renderings {
  std::string whole, plain;
  bool showsAnswer = true;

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
  texts.showsAnswer = !plain.ok() || *plain != texts.whole;
  texts.plain = plain.ok() ? *std::move(plain) : texts.whole;
  return texts;
}

/// A template may show no tool call, or only a turn's first or last. What is left of the turn would
/// teach the model not to call.
Status checkCallsAreShown(const ChatTemplate &chat, Conversation conversation,
                          const std::string &whole) {
  const auto rendersWhole = [&] {
    const Result<std::string> text = chat.render(conversation, false);
    return text.ok() && *text == whole;
  };
  const OrderedJson turn = conversation.messages.back();
  for (const char *key : {"tool_calls", "function_call"}) {
    const auto calls = turn.find(key);
    if (calls == turn.end() || calls->empty() ||
        (calls->is_string() && calls->get_ref<const std::string &>().empty()))
      continue;
    const size_t count = calls->is_array() ? calls->size() : 1;
    for (const size_t index : std::set{size_t{0}, count - 1}) {
      OrderedJson &shorter = conversation.messages.back() = turn;
      if (count == 1)
        shorter.erase(key);
      else
        shorter[key].erase(index);
      // The turn may have been given an empty content, because the template failed on the call.
      if (rendersWhole() || (shorter.emplace("content", "").second && rendersWhole()))
        return fail("{}: the chat template leaves out {}, which would not be learnt; give a "
                    "template that shows it, with --chat-template",
                    key, count == 1 ? "the call" : fmt::format("call {} of {}", index + 1, count));
    }
  }
  return {};
}

/// How many bytes, blanks aside, lie between the content of the last message but one and that of a
/// plain answer.
size_t gapBeforeAnswer(const ChatTemplate &chat, Conversation earlier) {
  earlier.messages.back()["content"] = kPlainAnswer;
  earlier.messages.push_back(chatMessage("assistant", kPlainAnswer));
  const Result<std::string> rendered = chat.render(earlier, false);
  const std::string text = rendered.ok() ? withoutBlanks(*rendered) : "";
  const size_t last = text.rfind(kPlainAnswer);
  const size_t before = last > 0 && last != std::string::npos ? text.rfind(kPlainAnswer, last - 1)
                                                              : std::string::npos;
  return before == std::string::npos ? kMaxHeaderBytes : last - before - kPlainAnswer.size();
}

/// How many bytes, blanks aside, a prompt has after the content of its last message.
size_t promptTail(const ChatTemplate &chat, Conversation earlier) {
  earlier.messages.back()["content"] = kPlainAnswer;
  const Result<std::string> rendered = chat.render(earlier, true);
  const std::string text = rendered.ok() ? withoutBlanks(*rendered) : "";
  const size_t last = text.rfind(kPlainAnswer);
  return last == std::string::npos ? kMaxHeaderBytes : text.size() - last - kPlainAnswer.size();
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
  // After an empty answer, what comes before `least` is that answer's own header.
  const size_t floor = least.whole > 0 && least.whole <= content ? least.whole - 1 : 0;
  Seam best;
  size_t longest = 0;
  for (size_t end = from(least.prompt, prompt.size()); end <= prompt.size(); ++end) {
    for (size_t start = from(least.whole, content); start <= content; ++start) {
      if (isInsideCharacter(prompt, end) || isInsideCharacter(whole, start))
        continue;
      const size_t length = sharedEnd(prompt.substr(0, end), whole.substr(floor, start - floor));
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

/// Many templates space a header in one way in the generation prompt and in another in a turn, so
/// the texts are compared without their blanks.
Result<Seam> findSeamAcrossBlanks(const ChatTemplate &chat, const Conversation &earlier,
                                  const std::string &givenPrompt, const Renderings &texts) {
  const std::string prompt = withoutBlanks(givenPrompt), whole = withoutBlanks(texts.whole);
  Seam seam{prompt.size(), prompt.size()};
  if (!whole.starts_with(prompt)) {
    LLMC_ASSIGN(const std::string history, chat.render(earlier, false));
    const std::string plain = withoutBlanks(texts.plain);
    const size_t content = sharedStart(whole, texts.closing() ? plain : prompt);
    // An earlier turn has the same header, so the search must not reach it.
    const size_t answer = std::min(plain.rfind(kPlainAnswer), plain.size());
    const size_t question = prompt.size() - std::min(prompt.size(), promptTail(chat, earlier));
    const Seam least{std::max(question, sharedStart(prompt, withoutBlanks(history))),
                     answer - std::min(answer, gapBeforeAnswer(chat, earlier))};
    LLMC_ASSIGN(seam, findSeam(prompt, whole, least, content));
  }
  seam = {endOfNonBlanks(givenPrompt, seam.prompt), endOfNonBlanks(texts.whole, seam.whole)};
  while (isBlank(givenPrompt[seam.prompt]) && givenPrompt[seam.prompt] == texts.whole[seam.whole])
    seam = {seam.prompt + 1, seam.whole + 1};
  return seam;
}

} // namespace

Result<TurnText> renderLastTurn(const ChatTemplate &chat, Conversation conversation) {
  LLMC_ASSIGN(Renderings texts, renderBoth(chat, conversation, false));
  LLMC_TRY(checkCallsAreShown(chat, conversation, texts.whole));
  if (!texts.showsAnswer)
    return fail("the chat template leaves out the assistant's answer, which would not be learnt");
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
    LLMC_ASSIGN(seam, findSeamAcrossBlanks(chat, conversation, prompt, texts));
  }

  TurnText text{.prompt = prompt.substr(0, seam.prompt),
                .promptIsWhole = seam.prompt == prompt.size(),
                .turn = texts.whole.substr(seam.whole)};
  if (const auto closing = texts.closing(); closing && text.turn.ends_with(*closing))
    text.closing = *closing;
  return text;
}

} // namespace llmc
