#include "runtime/text/tokenizer/Pipeline.h"

#include "runtime/text/Unicode.h"
#include "runtime/text/tokenizer/Escapes.h"

namespace llmc::tokenizer {
namespace {

/// A long text is encoded in windows, as each stage takes many times its input's memory.
constexpr size_t kWindowBytes = 1 << 20;
/// Oniguruma counts bytes in an int, and the text may grow sixteenfold before it gets there.
constexpr size_t kMaxWindowBytes = 64 << 20;
/// How far two windows overlap. Far more than a token of any real vocabulary depends on.
constexpr size_t kOverlapBytes = 32 << 10;
/// The places that are tried for a cut lie within this, which is more than a token is long.
constexpr size_t kCutSearchBytes = 512;

/// The first one that starts at `at` or later, or the end.
size_t nextCharacter(std::string_view text, size_t at) {
  while (at < text.size() && (static_cast<uint8_t>(text[at]) & 0xC0) == 0x80)
    ++at;
  return std::min(at, text.size());
}

class Pipeline final : public Tokenizer {
public:
  explicit Pipeline(Stages stages) : stages_(std::move(stages)) {}

  Status indexAddedTokens();

  Result<std::vector<int32_t>> encode(std::string_view text, bool addSpecialTokens) const override;
  Result<std::vector<int32_t>> encodeRendered(std::string_view text) const override {
    return encodeAll(text, {}, /*unescapes=*/true);
  }
  std::string escapeSpecials(std::string_view text, bool everywhere) const override {
    return escaper_.escape(text, everywhere);
  }
  std::string bytesOf(int32_t id) const override;
  std::span<const int32_t> leadingTokens() const override { return stages_.frame.before; }
  std::span<const int32_t> trailingTokens() const override { return stages_.frame.after; }
  std::string decode(std::span<const int32_t> ids) const override;
  std::string_view specialText(int32_t id) const override;
  std::unique_ptr<TextStream> stream(std::span<const int32_t> context) const override;

private:
  class Stream;
  struct Encoding {
    BpeEncoder words;
    bool unescapes = false;
  };

  Result<std::vector<int32_t>> encodeAll(std::string_view text, const Frame &frame,
                                         bool unescapes) const;

  /// Encodes the start of `text`, and returns how many bytes that was.
  Result<size_t> encodeToCut(std::string_view text, TextStart start, Encoding &encoder,
                             std::vector<int32_t> &ids) const;
  Status encodeWindow(std::string_view text, TextStart start, Encoding &encoder,
                      std::vector<int32_t> &ids) const;
  Status encodeNormalized(std::string_view text, TextStart start, Encoding &encoder,
                          std::vector<int32_t> &ids) const;
  /// Empty for a special token and for an id that no token has.
  std::string_view visibleToken(int32_t id) const;

  Stages stages_;
  Escaper escaper_;
  AddedTokenMatcher rawTokens_;
  AddedTokenMatcher normalizedTokens_;
  std::unordered_map<int32_t, const AddedToken *> addedById_;
};

class Pipeline::Stream final : public TextStream {
public:
  explicit Stream(const Pipeline &pipeline)
      : pipeline_(pipeline), state_(pipeline.stages_.decoder) {}

  std::string push(int32_t id) override {
    const std::string_view token = pipeline_.visibleToken(id);
    return token.empty() ? std::string() : state_.push(token);
  }
  std::string finish() override { return state_.finish(); }

private:
  const Pipeline &pipeline_;
  DecoderState state_;
};

Status Pipeline::indexAddedTokens() {
  for (AddedToken &token : stages_.addedTokens) {
    if (token.special && !token.content.empty())
      escaper_.add(token.content);
    if (token.normalized) {
      LLMC_ASSIGN(token.content, stages_.normalizer.apply(token.content, TextStart::First));
    }
    if (!token.content.empty())
      (token.normalized ? normalizedTokens_ : rawTokens_).add(token);
    addedById_[token.id] = &token;
  }
  return {};
}

Result<std::vector<int32_t>> Pipeline::encode(std::string_view text, bool addSpecialTokens) const {
  return encodeAll(text, addSpecialTokens ? stages_.frame : Frame(), /*unescapes=*/false);
}

Result<std::vector<int32_t>> Pipeline::encodeAll(std::string_view text, const Frame &frame,
                                                 bool unescapes) const {
  LLMC_TRY(checkUtf8(text));
  std::vector<int32_t> ids = frame.before;
  Encoding encoder{BpeEncoder(stages_.model), unescapes};
  for (TextStart start = TextStart::First; !text.empty(); start = TextStart::Continued) {
    LLMC_ASSIGN(const size_t done, encodeToCut(text, start, encoder, ids));
    text.remove_prefix(done);
  }
  ids.insert(ids.end(), frame.after.begin(), frame.after.end());
  return ids;
}

// A window runs on past its cut. A place will do as the cut if the rest of the window, encoded on
// its own, gives the ids that the window ends in: then no token, word or added token spans it.
Result<size_t> Pipeline::encodeToCut(std::string_view text, TextStart start, Encoding &encoder,
                                     std::vector<int32_t> &ids) const {
  const size_t before = ids.size();
  std::vector<int32_t> tail;
  for (size_t length = kWindowBytes; length <= kMaxWindowBytes; length *= 2) {
    const std::string_view window = text.substr(0, nextCharacter(text, length + kOverlapBytes));
    ids.resize(before);
    LLMC_TRY(encodeWindow(window, start, encoder, ids));
    if (window.size() == text.size())
      return text.size();
    for (size_t cut = nextCharacter(text, length); cut < length + kCutSearchBytes;
         cut = nextCharacter(text, cut + 1)) {
      tail.clear();
      LLMC_TRY(encodeWindow(window.substr(cut), TextStart::Continued, encoder, tail));
      if (tail.size() <= ids.size() - before &&
          std::equal(tail.rbegin(), tail.rend(), ids.rbegin())) {
        ids.resize(ids.size() - tail.size());
        return cut;
      }
    }
  }
  return fail("the tokenizer finds no place to cut in {} bytes of the text", kMaxWindowBytes);
}

Status Pipeline::encodeWindow(std::string_view text, TextStart start, Encoding &encoder,
                              std::vector<int32_t> &ids) const {
  for (const auto &[plain, id] : rawTokens_.split(text)) {
    LLMC_ASSIGN(const std::string normalized, stages_.normalizer.apply(plain, start));
    LLMC_TRY(encodeNormalized(normalized, std::exchange(start, TextStart::Piece), encoder, ids));
    if (id)
      ids.push_back(*id);
  }
  return {};
}

Status Pipeline::encodeNormalized(std::string_view text, TextStart start, Encoding &encoder,
                                  std::vector<int32_t> &ids) const {
  for (const auto &[plain, id] : normalizedTokens_.split(text)) {
    LLMC_TRY(stages_.preTokenizer.forEachWord(
        encoder.unescapes ? std::string_view(unescape(plain)) : plain,
        std::exchange(start, TextStart::Piece),
        [&](std::string_view word) { encoder.words.encode(word, ids); }));
    if (id)
      ids.push_back(*id);
  }
  return {};
}

std::string_view Pipeline::visibleToken(int32_t id) const {
  const auto added = addedById_.find(id);
  if (added == addedById_.end())
    return stages_.model.vocabulary().token(id);
  return added->second->special ? std::string_view() : added->second->content;
}

std::string_view Pipeline::specialText(int32_t id) const {
  const auto added = addedById_.find(id);
  return added != addedById_.end() && added->second->special ? added->second->content
                                                             : std::string_view();
}

std::string Pipeline::bytesOf(int32_t id) const {
  DecoderState state(stages_.decoder);
  state.push("");
  const std::string_view token = visibleToken(id);
  return token.empty() ? "" : stages_.decoder.separator + state.bytesOf(token);
}

std::string Pipeline::decode(std::span<const int32_t> ids) const {
  Stream pieces(*this);
  std::string text;
  for (const int32_t id : ids)
    text += pieces.push(id);
  text += pieces.finish();
  return text;
}

std::unique_ptr<TextStream> Pipeline::stream(std::span<const int32_t> context) const {
  auto pieces = std::make_unique<Stream>(*this);
  for (const int32_t id : context)
    pieces->push(id);
  return pieces;
}

} // namespace

Result<std::unique_ptr<Tokenizer>> makeTokenizer(Stages stages) {
  auto pipeline = std::make_unique<Pipeline>(std::move(stages));
  LLMC_TRY(pipeline->indexAddedTokens());
  return pipeline;
}

} // namespace llmc::tokenizer
