#include "runtime/train/RowEncoder.h"

#include "runtime/decode/Request.h"
#include "runtime/text/Conversation.h"
#include "runtime/text/Unicode.h"
#include "runtime/train/JoinAnswers.h"
#include "runtime/train/TurnText.h"

namespace llmc {
namespace {

using Rows = std::vector<EncodedRow>;

constexpr std::string_view kBlanks = " \t\r\n";

bool isBlank(const Tokenizer &tokenizer, int32_t token) {
  return tokenizer.specialText(token).empty() &&
         tokenizer.decode({&token, 1}).find_first_not_of(kBlanks) == std::string::npos;
}

Result<bool> hasWeight(const OrderedJson &message) {
  const OrderedJson weight = message.value("weight", OrderedJson(1));
  if (weight.is_boolean())
    return weight.get<bool>();
  if (weight != 0 && weight != 1)
    return fail("weight: expected 0 or 1, found {}", orderedJsonExcerpt(weight));
  return weight == 1;
}

/// Other formats have a turn's text under "text", "value" or "parts", where no template looks.
Status checkHasContent(const OrderedJson &message) {
  if (message["role"] != "user" && message["role"] != "assistant")
    return {};
  for (const char *key : {"content", "tool_calls", "function_call", "reasoning_content"})
    if (message.contains(key))
      return {};
  for (const auto &[key, value] : message.get_ref<const OrderedJson::object_t &>())
    if (key != "role" && key != "name" && key != "weight")
      return fail(R"("content" is missing from {})", orderedJsonExcerpt(message));
  return {};
}

} // namespace

Status RowEncoder::loadTokenizerOnce() {
  if (tokenizer_)
    return {};
  if (options_.text.tokenizerFolder().empty())
    return fail(R"(text needs a tokenizer, and the model has no checkpoint; give "tokens")");
  LLMC_ASSIGN(tokenizer_, loadTokenizer(options_.text).within("text needs a tokenizer"));
  LLMC_ASSIGN(const GenerationSettings defaults, readGenerationDefaults(options_.text.checkpoint));
  eosTokens_ = defaults.eosTokens;
  return {};
}

bool RowEncoder::isEos(int32_t token) const { return std::ranges::count(eosTokens_, token) > 0; }

/// Whether the text brought its own EOS. Repeats of that and blanks after it are dropped.
bool RowEncoder::trimToOwnEos(EncodedRow &row) const {
  std::vector<int32_t> &tokens = row.tokens;
  // The first token may be a BOS that is the EOS too.
  const int64_t first = std::max<int64_t>(1, row.promptLength.value_or(0));
  int64_t end = 0;
  for (int64_t at = std::ssize(tokens); at > first; --at) {
    const int32_t token = tokens[at - 1];
    if (end > 0 ? token == tokens[end - 1] : isEos(token))
      end = at;
    else if (!isBlank(*tokenizer_, token))
      break;
  }
  if (end > 0)
    tokens.resize(end);
  return end > 0;
}

/// The tokenizer's own ending goes first, unless the model would not stop at it.
void RowEncoder::endDocument(EncodedRow &row) const {
  std::vector<int32_t> &tokens = row.tokens;
  if (trimToOwnEos(row) || (!tokens.empty() && isEos(tokens.back())))
    return;
  const std::span<const int32_t> own = tokenizer_->trailingTokens();
  if (!eosTokens_.empty() && (own.empty() || !isEos(own.back())))
    tokens.push_back(eosTokens_.front());
  else if (!std::ranges::equal(own, std::span(tokens).last(std::min(own.size(), tokens.size()))))
    tokens.insert(tokens.end(), own.begin(), own.end());
}

Result<EncodedRow> RowEncoder::fromText(std::string_view text) {
  if (text.empty())
    return EncodedRow();
  LLMC_TRY(loadTokenizerOnce());
  LLMC_ASSIGN(auto tokens, tokenizer_->encodePrompt(text));
  EncodedRow row{std::move(tokens)};
  endDocument(row);
  return row;
}

/// The prompt has the tokens that `run` would give it. The completion is encoded in its context,
/// unless that would merge a token across the seam.
Result<EncodedRow> RowEncoder::join(const std::string &prompt, std::string_view completion,
                                    bool addBos) {
  const auto encode = [&](std::string_view text) {
    return addBos ? tokenizer_->encodePrompt(text) : tokenizer_->encodeRendered(text);
  };
  LLMC_ASSIGN(auto start, encode(prompt));
  LLMC_ASSIGN(auto whole, encode(std::string(prompt).append(completion)));
  const int64_t promptLength = std::ssize(start);
  if (std::ranges::mismatch(start, whole).in1 == start.end())
    return EncodedRow{std::move(whole), promptLength};
  LLMC_ASSIGN(const auto rest, tokenizer_->encode(completion, false));
  start.insert(start.end(), rest.begin(), rest.end());
  return EncodedRow{std::move(start), promptLength};
}

Result<EncodedRow> RowEncoder::encodeTurn(const TurnText &text, std::string_view turn) {
  if (text.promptIsWhole)
    return join(text.prompt, turn, false);
  // The cut may lie inside a token, which then belongs to the turn.
  LLMC_ASSIGN(const auto start, tokenizer_->encodeRendered(text.prompt));
  LLMC_ASSIGN(auto whole, tokenizer_->encodeRendered(std::string(text.prompt).append(turn)));
  const int64_t promptLength = std::ranges::mismatch(start, whole).in1 - start.begin();
  return EncodedRow{std::move(whole), promptLength};
}

/// A row ends at the first EOS of the turn's closing: what follows is not the model's to write. A
/// closing without one gives way to the model's own, as nothing else would end an answer.
Result<EncodedRow> RowEncoder::fromTurn(const TurnText &text) {
  const auto isEnd = [this](int32_t token) { return isEos(token); };
  LLMC_ASSIGN(const auto closing, tokenizer_->encode(text.closing.value_or(""), false));
  int64_t ends = text.closing ? std::ranges::count_if(closing, isEnd) : 1;

  if (ends > 0) {
    LLMC_ASSIGN(EncodedRow row, encodeTurn(text, text.turn));
    const auto first = row.tokens.begin() + row.promptLength.value_or(0);
    auto end = row.tokens.end();
    while (end != first && ends > 0)
      ends -= isEos(*--end);
    if (ends == 0) {
      // The turn may have ended already, with only blanks since.
      for (auto at = end; at != first && (isEos(at[-1]) || isBlank(*tokenizer_, at[-1])); --at)
        end = isEos(at[-1]) ? at - 1 : end;
      row.tokens.erase(end + 1, row.tokens.end());
      return row;
    }
  }
  const std::string_view turn = text.turn;
  const size_t length =
      text.closing ? turn.size() - text.closing->size() : turn.find_last_not_of(kBlanks) + 1;
  LLMC_ASSIGN(EncodedRow row, encodeTurn(text, turn.substr(0, length)));
  if (!trimToOwnEos(row) && !eosTokens_.empty())
    row.tokens.push_back(eosTokens_.front());
  return row;
}

/// A turn under an unknown role may be an answer, which would go unlearnt. So may Gemma's "model".
Status RowEncoder::checkRole(const std::string &role) const {
  if (isStandardRole(role) || (role != "model" && !role.empty() && template_->mentions(role)))
    return {};
  return fail(R"(unknown role {}; the usual ones are "system", "user", "assistant" and "tool")",
              excerpt(role));
}

Result<Rows> RowEncoder::fromConversation(OrderedJson row) {
  LLMC_ASSIGN(Conversation conversation, readConversation(std::move(row), options_.system));
  LLMC_TRY(loadTokenizerOnce());
  if (!template_) {
    LLMC_ASSIGN(template_, loadChatTemplate(options_.text, options_.clock));
  }
  escapeUsersText(conversation, *tokenizer_, template_->deletesText());

  std::vector<size_t> answers;
  bool hasAnswer = false;
  for (size_t index = 0; index < conversation.messages.size(); ++index) {
    const OrderedJson &message = conversation.messages[index];
    LLMC_TRY(checkRole(message["role"].get<std::string>()).within("messages"));
    LLMC_TRY(checkHasContent(message).within("messages"));
    if (index == 0 || message["role"] != "assistant")
      continue;
    hasAnswer = true;
    LLMC_ASSIGN(const bool learnt, hasWeight(message).within("messages"));
    if (learnt)
      answers.push_back(index);
  }
  if (!hasAnswer)
    return fail(R"(messages: there is no answer to learn; one needs the role "assistant")");

  const EncodeAnswer encode = [this](Conversation start) -> Result<EncodedRow> {
    LLMC_ASSIGN(const TurnText text, renderLastTurn(*template_, std::move(start)));
    return fromTurn(text);
  };
  if (!options_.rowForEachTurn)
    return joinAnswers(conversation, answers, options_.maxInputs, encode);
  Rows rows;
  for (const size_t answer : answers) {
    LLMC_ASSIGN(rows.emplace_back(), encode(upTo(conversation, answer)));
  }
  return rows;
}

Result<Rows> RowEncoder::fromJson(OrderedJson row) {
  if (row.contains("messages"))
    return fromConversation(std::move(row));
  const auto textAt = [&](const char *key) -> const std::string & {
    return row[key].get_ref<const std::string &>();
  };
  Rows rows(1);
  if (row.contains("tokens")) {
    LLMC_ASSIGN(rows[0].tokens, readTokenIds(Json(row["tokens"]), options_.vocabulary));
  } else if (row.contains("text")) {
    LLMC_ASSIGN(rows[0], fromText(textAt("text")));
  } else {
    LLMC_TRY(loadTokenizerOnce());
    LLMC_ASSIGN(rows[0], join(textAt("prompt"), textAt("completion"), true));
    endDocument(rows[0]);
  }
  return rows;
}

} // namespace llmc
