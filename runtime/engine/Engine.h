// Generation and scoring with continuous batching, over a loaded model.
#pragma once

#include "runtime/decode/Request.h"

#include <memory>

namespace llmc {

class Executor;
class StepQueue;
class Tokenizer;

/// Runs one call at a time. A call returns when the client has no more requests and all are
/// answered, or when it cancels. A bad request is answered with its error and fails nothing else:
/// only the device can fail a call.
///
/// On a mesh every rank makes each call, and only rank 0's client is used.
class Engine {
public:
  /// Makes every allocation that stepping needs. Borrows `executor`.
  static Result<std::unique_ptr<Engine>> create(Executor &executor);
  ~Engine();

  /// Without a `tokenizer`, answers have no text and stop strings are refused.
  Status generate(GenerationClient &client, const Tokenizer *tokenizer);
  /// Reads only the prompt of each request.
  Status score(ScoringClient &client);
  /// Either of those, on a rank other than 0.
  Status follow();

private:
  Engine(Executor &executor, std::unique_ptr<StepQueue> queue);

  Executor &executor_;
  std::unique_ptr<StepQueue> queue_;
};

} // namespace llmc
