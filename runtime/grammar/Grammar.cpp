#include "runtime/grammar/Grammar.h"

#include "runtime/base/Json.h"
#include "runtime/grammar/CheckSchema.h"

#include <xgrammar/xgrammar.h>

#include <algorithm>
#include <thread>

namespace {

/// XGrammar warns of most that it cannot enforce.
thread_local std::string firstWarning;

} // namespace

// XGrammar calls these in place of printing.
// NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage)
namespace xgrammar {

[[noreturn]] void LogFatalImpl(const std::string & /*file*/, int /*line*/,
                               const std::string &message) {
  throw std::runtime_error(message);
}

void LogMessageImpl(const std::string & /*file*/, int /*line*/, int /*level*/,
                    const std::string &message) {
  if (firstWarning.empty())
    firstWarning = message;
}

} // namespace xgrammar
// NOLINTEND(readability-identifier-naming,misc-use-internal-linkage)

namespace llmc {

class Grammar {
public:
  xgrammar::CompiledGrammar compiled;
  std::vector<int32_t>
      bans; ///< Tokens that it would wrongly allow, such as marks that its pattern does not spell.
};

namespace {

using Kind = Pattern::Kind;

xgrammar::Grammar fromTag(const OrderedJson &format) {
  auto made = xgrammar::Grammar::FromStructuralTag(
      OrderedJson{{"type", "structural_tag"}, {"format", format}}.dump());
  if (const auto *error = std::get_if<xgrammar::StructuralTagError>(&made))
    throw std::runtime_error(std::visit([](const auto &each) { return each.what(); }, *error));
  return std::get<xgrammar::Grammar>(made);
}

/// Of the two, XGrammar would read only the "format", which a validator may ignore.
void preferPatterns(OrderedJson &schema) {
  if (schema.contains("pattern") && schema["pattern"].is_string())
    schema.erase("format");
  if (schema.is_structured())
    for (OrderedJson &part : schema)
      preferPatterns(part);
}

OrderedJson schemaOf(const Pattern &pattern) {
  OrderedJson schema = OrderedJson::parse(pattern.text);
  preferPatterns(schema);
  return schema;
}

/// Throws as XGrammar does.
xgrammar::Grammar translate(const Pattern &pattern) {
  std::vector<xgrammar::Grammar> parts;
  std::ranges::transform(pattern.parts, std::back_inserter(parts), translate);
  switch (pattern.kind) {
  case Kind::Literal:
    return fromTag({{"type", "const_string"}, {"value", pattern.text}});
  case Kind::Json:
    // A model that is free to write blanks may never write anything else.
    return xgrammar::Grammar::FromJSONSchema(schemaOf(pattern).dump(), /*any_whitespace=*/false);
  case Kind::Arguments:
    return fromTag({{"type", "json_schema"},
                    {"style", pattern.style},
                    {"max_whitespace_cnt", 1},
                    {"json_schema", schemaOf(pattern)}});
  case Kind::Regex:
    return xgrammar::Grammar::FromRegex(pattern.text);
  case Kind::Until:
    return fromTag({{"type", "tag"},
                    {"begin", ""},
                    {"content", {{"type", "any_text"}}},
                    {"end", pattern.text}});
  case Kind::Sequence:
    return xgrammar::Grammar::Concat(parts);
  case Kind::Choice:
    break;
  }
  return xgrammar::Grammar::Union(parts);
}

Status check(const Pattern &pattern, GrammarBudget &budget) {
  LLMC_TRY(budget.takeText(pattern.text));
  for (const Pattern &part : pattern.parts)
    LLMC_TRY(check(part, budget));
  if (pattern.kind == Kind::Regex)
    return budget.takeRegex(pattern.text);
  if (pattern.kind != Kind::Json && pattern.kind != Kind::Arguments)
    return {};
  LLMC_ASSIGN(const Json schema, parseJson(pattern.text));
  return checkSchema(schema, budget);
}

bool hasBareText(const Pattern &pattern) {
  return pattern.kind == Kind::Regex || pattern.kind == Kind::Arguments ||
         std::ranges::any_of(pattern.parts, hasBareText);
}

bool spells(const Pattern &pattern, std::string_view mark) {
  const bool isFixed = pattern.kind == Kind::Literal || pattern.kind == Kind::Until;
  return pattern.quote == mark || (isFixed && pattern.text.find(mark) != std::string::npos) ||
         std::ranges::any_of(pattern.parts,
                             [&](const Pattern &part) { return spells(part, mark); });
}

} // namespace

struct GrammarCompiler::State {
  xgrammar::GrammarCompiler compiler;
  std::map<int32_t, std::string> marks;
  /// XGrammar lets these into a string of bounded length, where JSON has no such characters.
  std::vector<int32_t> controls;
};

GrammarCompiler::GrammarCompiler(const Tokenizer &tokenizer, int64_t vocabulary,
                                 std::span<const int32_t> marks) {
  constexpr int64_t kCacheBytes = 64 << 20;
  std::vector<std::string> texts(vocabulary);
  for (int32_t token = 0; token < vocabulary; ++token)
    texts[token] = tokenizer.bytesOf(token);
  std::vector<int32_t> controls;
  for (int32_t token = 0; token < vocabulary; ++token)
    if (std::ranges::any_of(texts[token], [](uint8_t byte) { return byte < ' ' && byte != '\n'; }))
      controls.push_back(token);
  std::map<int32_t, std::string> named;
  for (const int32_t mark : marks)
    named[mark] = texts[mark] = tokenizer.specialText(mark);
  // Each request has its own end tokens, which GrammarMatcher deals with.
  const xgrammar::TokenizerInfo tokens(texts, xgrammar::VocabType::RAW, vocabulary,
                                       std::vector<int32_t>());
  state_ = std::make_unique<State>(
      State{{tokens, /*max_threads=*/1, true, kCacheBytes}, std::move(named), std::move(controls)});
}

GrammarCompiler::~GrammarCompiler() = default;

Result<std::shared_ptr<const Grammar>> GrammarCompiler::compile(const Pattern &pattern) const {
  GrammarBudget budget;
  LLMC_TRY(check(pattern, budget));
  firstWarning.clear();
  try {
    const xgrammar::Grammar rules = translate(pattern);
    if (!firstWarning.empty())
      return fail("an answer could not be held to it: {:.300}", firstWarning);
    Grammar grammar{state_->compiler.CompileGrammar(rules)};
    if (!hasBareText(pattern))
      grammar.bans = state_->controls;
    for (const auto &[mark, text] : state_->marks)
      if (!spells(pattern, text))
        grammar.bans.push_back(mark);
    return std::make_shared<const Grammar>(std::move(grammar));
  } catch (const std::exception &error) {
    return fail("{:.300}", error.what());
  }
}

struct GrammarMatcher::State {
  std::shared_ptr<const Grammar> grammar;
  xgrammar::GrammarMatcher matcher;
  std::vector<int32_t> ends;
  std::vector<uint32_t> allowed;
  bool isOver = false;

  void allow(int32_t token, bool isAllowed) {
    if (const size_t word = token / 32; word < allowed.size())
      allowed[word] = (allowed[word] & ~(1U << token % 32)) | uint32_t{isAllowed} << token % 32;
  }

  void findAllowed() {
    int64_t words = std::ssize(allowed);
    DLTensor mask{allowed.data(), {kDLCPU, 0}, 1, xgrammar::GetBitmaskDLType(), &words};
    matcher.FillNextTokenBitmask(&mask);
    for (const int32_t token : grammar->bans)
      allow(token, false);
    for (const int32_t token : ends)
      allow(token, false);
    isOver = matcher.IsCompleted() && std::ranges::none_of(allowed, std::identity());
    for (const int32_t token : ends)
      allow(token, matcher.IsCompleted());
  }
};

GrammarMatcher::GrammarMatcher(std::shared_ptr<const Grammar> grammar, std::vector<int32_t> ends) {
  const xgrammar::CompiledGrammar compiled = grammar->compiled;
  const int words = xgrammar::GetBitmaskSize(compiled.GetTokenizerInfo().GetVocabSize());
  state_ = std::make_shared<State>(State{std::move(grammar), xgrammar::GrammarMatcher(compiled),
                                         std::move(ends), std::vector<uint32_t>(words)});
  state_->findAllowed();
}

GrammarMatcher::~GrammarMatcher() = default;

void GrammarMatcher::advance(int32_t token) {
  // A thread of its own costs microseconds, and no slow mask then queues before a quick one. It
  // owns the state too, so that a cancelled request need not wait for it.
  std::packaged_task<void()> task([state = state_, token] {
    try {
      const bool isAccepted = state->matcher.AcceptToken(token);
      assert(isAccepted);
      state->findAllowed();
    } catch (const std::exception &) {
      // With nothing to pick, its request fails.
      std::ranges::fill(state->allowed, 0);
    }
  });
  ready_ = task.get_future();
  std::thread(std::move(task)).detach();
}

bool GrammarMatcher::isReadyBy(std::chrono::steady_clock::time_point deadline) const {
  return !ready_.valid() || ready_.wait_until(deadline) == std::future_status::ready;
}

bool GrammarMatcher::isOver() const { return state_->isOver; }

std::span<const uint32_t> GrammarMatcher::allowed() const { return state_->allowed; }

bool GrammarMatcher::allowsAnyBut(std::span<const int32_t> bans) const {
  std::vector<uint32_t> left = state_->allowed;
  for (const int32_t token : bans)
    left[token / 32] &= ~(1U << token % 32);
  return std::ranges::any_of(left, std::identity());
}

} // namespace llmc
