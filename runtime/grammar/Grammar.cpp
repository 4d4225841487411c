#include "runtime/grammar/Grammar.h"

#include "runtime/base/Json.h"
#include "runtime/grammar/CheckSchema.h"

#include <xgrammar/xgrammar.h>

#include <algorithm>
#include <deque>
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
  struct Place {
    int32_t token = 0; ///< That led here.
    std::vector<uint32_t> allowed;
    bool isOver = false;

    bool allows(int32_t next) const {
      const size_t word = next / 32;
      return word < allowed.size() && (allowed[word] >> next % 32 & 1) != 0;
    }
    void allow(int32_t next, bool isAllowed) {
      if (const size_t word = next / 32; word < allowed.size())
        allowed[word] = (allowed[word] & ~(1U << next % 32)) | uint32_t{isAllowed} << next % 32;
    }
  };

  std::shared_ptr<const Grammar> grammar;
  xgrammar::GrammarMatcher matcher; ///< At the last place.
  std::vector<int32_t> ends;
  int64_t words = 0;
  std::deque<Place> places; ///< The answer's end, and then one after each draft.

  void addPlace(int32_t token) {
    Place &place = places.emplace_back(Place{token, std::vector<uint32_t>(words)});
    DLTensor mask{place.allowed.data(), {kDLCPU, 0}, 1, xgrammar::GetBitmaskDLType(), &words};
    matcher.FillNextTokenBitmask(&mask);
    for (const int32_t banned : grammar->bans)
      place.allow(banned, false);
    for (const int32_t end : ends)
      place.allow(end, false);
    place.isOver = matcher.IsCompleted() && std::ranges::none_of(place.allowed, std::identity());
    for (const int32_t end : ends)
      place.allow(end, matcher.IsCompleted());
  }

  void take(int32_t token) {
    const bool isAccepted = matcher.AcceptToken(token);
    assert(isAccepted);
    addPlace(token);
  }
};

GrammarMatcher::GrammarMatcher(std::shared_ptr<const Grammar> grammar, std::vector<int32_t> ends) {
  const xgrammar::CompiledGrammar compiled = grammar->compiled;
  const int words = xgrammar::GetBitmaskSize(compiled.GetTokenizerInfo().GetVocabSize());
  state_ = std::make_shared<State>(
      State{std::move(grammar), xgrammar::GrammarMatcher(compiled), std::move(ends), words});
  state_->addPlace(0);
}

GrammarMatcher::~GrammarMatcher() = default;

void GrammarMatcher::start(std::function<void(State &)> work) {
  // A thread of its own costs microseconds, and no slow mask then queues before a quick one. It
  // owns the state too, so that a cancelled request need not wait for it.
  std::packaged_task<void()> task(
      [state = state_, earlier = std::move(ready_), work = std::move(work)]() mutable {
        // The task lives as long as its future, so this keeps no chain of them.
        if (const std::future<void> last = std::move(earlier); last.valid())
          last.wait();
        try {
          if (state->places.size() > 1)
            state->matcher.Rollback(static_cast<int>(state->places.size() - 1));
          state->places.resize(1);
          work(*state);
        } catch (const std::exception &) {
          // With nothing to pick, its request fails.
          state->places = {{0, std::vector<uint32_t>(state->words)}};
        }
      });
  ready_ = task.get_future();
  std::thread(std::move(task)).detach();
}

void GrammarMatcher::lookAhead(std::vector<int32_t> drafts) {
  start([drafts = std::move(drafts)](State &state) {
    for (size_t at = 0; at < drafts.size() && state.places.back().allows(drafts[at]); ++at)
      state.take(drafts[at]);
  });
}

void GrammarMatcher::advance(int32_t token) {
  if (allowedDrafts() > 0 && state_->places[1].token == token)
    return state_->places.pop_front();
  start([token](State &state) {
    state.take(token);
    state.places.pop_front();
  });
}

bool GrammarMatcher::isReadyBy(std::chrono::steady_clock::time_point deadline) const {
  return !ready_.valid() || ready_.wait_until(deadline) == std::future_status::ready;
}

int64_t GrammarMatcher::allowedDrafts() const { return std::ssize(state_->places) - 1; }

bool GrammarMatcher::isOver(int64_t drafts) const { return state_->places[drafts].isOver; }

std::span<const uint32_t> GrammarMatcher::allowed(int64_t drafts) const {
  return state_->places[drafts].allowed;
}

bool GrammarMatcher::allowsAnyBut(std::span<const int32_t> bans) const {
  State::Place left = state_->places.front();
  for (const int32_t token : bans)
    left.allow(token, false);
  return std::ranges::any_of(left.allowed, std::identity());
}

} // namespace llmc
