// What the policies that generate have in common: settings, bans, and the answer with its text.
#pragma once

#include "runtime/decode/AnswerText.h"
#include "runtime/decode/DecodePolicy.h"

namespace llmc {

class Generation : public DecodePolicy {
public:
  Status explainNoPick(int64_t sequence) const override;

protected:
  /// Takes the prompt and the settings out of `request`.
  Generation(Request &request, const Artifact &artifact);

  int64_t promptLength() const { return footprint_.promptLength; }
  /// The last token is never run.
  int64_t maxNewTokens() const { return footprint_.length + 1 - promptLength(); }
  bool isEos(int32_t token) const;

  /// How a sequence picks the token after its first `length`.
  SamplingSettings sampling(int64_t sequence, int64_t length) const;
  /// The tokens that it may not pick there.
  void listBans(int64_t sequence, int64_t length, std::vector<int32_t> &bans) const;

  /// Adds a token to the answer. False if that completes a stop string.
  bool emit(int32_t token);
  void finish(FinishReason reason);

  GenerationSettings settings_;
  int64_t vocabulary_;
  const Tokenizer *tokenizer_;
  bool continuesPrompt_;
  std::vector<int32_t> shownSpecials_;

private:
  void emitSettledText();

  std::optional<AnswerText> text_;
  size_t emittedBytes_ = 0;
};

} // namespace llmc
