#include "runtime/train/RowEncoder.h"

#include "runtime/base/Json.h"
#include "runtime/generate/Request.h"

namespace llmc {
namespace {

using Rows = std::vector<EncodedRow>;

/// Tables that are exported as JSON have null for an empty cell.
bool has(const Json &row, const char *key) { return row.contains(key) && !row[key].is_null(); }

Result<std::string> textAt(const Json &row, const char *key) {
  if (!has(row, key))
    return fail(R"("{}" is missing from {})", key, jsonExcerpt(row));
  if (!row[key].is_string())
    return fail("{}: expected a string, found {}", key, jsonExcerpt(row[key]));
  return row[key].get<std::string>();
}

} // namespace

Status RowEncoder::loadTokenizerOnce() {
  if (tokenizer_)
    return {};
  if (options_.checkpoint.empty())
    return fail(R"(text needs a tokenizer, and the model has no checkpoint; give "tokens")");
  LLMC_ASSIGN(tokenizer_, loadTokenizer(options_.checkpoint).within("text needs a tokenizer"));
  // Its warnings are of sampling options, which training does not use.
  LLMC_ASSIGN(const GenerationSettings defaults,
              readGenerationDefaults(options_.checkpoint, [](const std::string &) {}));
  eosTokens_ = defaults.eosTokens;
  return {};
}

Result<std::vector<int32_t>> RowEncoder::encode(std::string_view text, bool addSpecialTokens) {
  LLMC_TRY(loadTokenizerOnce());
  return tokenizer_->encode(text, addSpecialTokens);
}

void RowEncoder::endWithEos(std::vector<int32_t> &tokens) const {
  if (!eosTokens_.empty() && (tokens.empty() || std::ranges::count(eosTokens_, tokens.back()) == 0))
    tokens.push_back(eosTokens_.front());
}

Result<EncodedRow> RowEncoder::fromText(std::string_view text) {
  if (text.empty())
    return EncodedRow();
  LLMC_ASSIGN(auto tokens, encode(text, true));
  endWithEos(tokens);
  return EncodedRow{std::move(tokens)};
}

/// The prompt has the tokens that `run` would give it. The completion is encoded in its context,
/// unless that would merge a token across the seam.
Result<EncodedRow> RowEncoder::join(const std::string &prompt, const std::string &completion,
                                    bool addSpecialTokens) {
  LLMC_ASSIGN(auto start, encode(prompt, addSpecialTokens));
  LLMC_ASSIGN(auto whole, encode(prompt + completion, addSpecialTokens));
  const int64_t promptLength = std::ssize(start);
  if (std::ranges::mismatch(start, whole).in1 == start.end())
    return EncodedRow{std::move(whole), promptLength};
  LLMC_ASSIGN(const auto rest, encode(completion, false));
  start.insert(start.end(), rest.begin(), rest.end());
  return EncodedRow{std::move(start), promptLength};
}

Result<EncodedRow> RowEncoder::fromTurn(const Json &before, const Json &answer) {
  LLMC_ASSIGN(const std::string prompt, template_->render(before));
  Json after = before;
  after.push_back(answer);
  LLMC_ASSIGN(const std::string whole, template_->render(after));

  // The template knows which EOS ends a turn. What it puts after that is not the model's to write.
  if (whole.starts_with(prompt)) {
    LLMC_ASSIGN(EncodedRow row, join(prompt, whole.substr(prompt.size()), false));
    const auto eos = std::find_first_of(row.tokens.begin() + row.promptLength.value_or(0),
                                        row.tokens.end(), eosTokens_.begin(), eosTokens_.end());
    if (eos != row.tokens.end()) {
      row.tokens.erase(eos + 1, row.tokens.end());
      return row;
    }
  }
  LLMC_ASSIGN(EncodedRow row, join(prompt, answer["content"].get<std::string>(), false));
  endWithEos(row.tokens);
  return row;
}

Result<Rows> RowEncoder::fromMessages(const Json &messages) {
  if (!messages.is_array())
    return fail("messages: expected a list of messages, found {}", jsonExcerpt(messages));
  LLMC_TRY(loadTokenizerOnce());
  if (!template_) {
    LLMC_ASSIGN(template_, loadChatTemplate(options_.checkpoint));
  }

  Rows rows;
  Json before = Json::array();
  for (const Json &turn : messages) {
    LLMC_ASSIGN(const std::string role, textAt(turn, "role").within("messages"));
    LLMC_TRY(textAt(turn, "content").status().within("messages"));
    if (before.empty() && options_.system && role != "system")
      before.push_back(chatMessage("system", *options_.system));
    if (role == "assistant" && !before.empty()) {
      LLMC_ASSIGN(rows.emplace_back(), fromTurn(before, turn));
    }
    before.push_back(turn);
  }
  if (rows.empty())
    return fail(R"(messages: there is no answer to learn; one needs the role "assistant")");
  return rows;
}

Result<Rows> RowEncoder::fromPair(const Json &row) {
  LLMC_ASSIGN(const std::string prompt, textAt(row, "prompt"));
  LLMC_ASSIGN(const std::string completion, textAt(row, "completion"));
  if (options_.chat)
    return fromMessages(
        Json::array({chatMessage("user", prompt), chatMessage("assistant", completion)}));
  LLMC_ASSIGN(EncodedRow pair, join(prompt, completion, true));
  endWithEos(pair.tokens);
  return Rows{std::move(pair)};
}

Result<Rows> RowEncoder::fromJson(const Json &row) {
  std::string_view form;
  for (const char *key : {"text", "tokens", "completion", "messages"}) {
    if (!has(row, key))
      continue;
    if (!form.empty())
      return fail(R"(the row has both "{}" and "{}"; give one)", form, key);
    form = key;
  }
  if (form == "tokens") {
    LLMC_ASSIGN(auto tokens, readTokenIds(row["tokens"], options_.vocabulary));
    return Rows{EncodedRow{std::move(tokens)}};
  }
  if (form == "completion")
    return fromPair(row);
  if (form == "messages")
    return fromMessages(row["messages"]);
  if (form.empty())
    return fail(R"(expected an object with "text", "tokens", "messages", or "prompt" and )"
                R"("completion"; found {})",
                jsonExcerpt(row));
  LLMC_ASSIGN(const std::string text, textAt(row, "text"));
  LLMC_ASSIGN(EncodedRow document, fromText(text));
  return Rows{std::move(document)};
}

} // namespace llmc
