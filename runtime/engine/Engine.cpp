#include "runtime/engine/Engine.h"

#include "runtime/engine/GenerationLoop.h"
#include "runtime/engine/ScoringLoop.h"

namespace llmc {

Engine::Engine(Executor &executor, std::unique_ptr<StepQueue> queue)
    : executor_(executor), queue_(std::move(queue)) {}

Engine::~Engine() = default;

Result<std::unique_ptr<Engine>> Engine::create(Executor &executor) {
  LLMC_ASSIGN(auto queue, StepQueue::create(executor));
  return std::unique_ptr<Engine>(new Engine(executor, std::move(queue)));
}

Status Engine::generate(GenerationClient &client, const Tokenizer *tokenizer) {
  const Artifact &artifact = executor_.artifact();
  if (!artifact.program(Phase::Prefill) || !artifact.program(Phase::Decode))
    return fail("the artifact has no programs for generation");
  if (!executor_.ranks().leads())
    return follow();
  return queue_->finish(GenerationLoop(executor_, *queue_, client, tokenizer).run());
}

Status Engine::score(ScoringClient &client) {
  if (!executor_.artifact().program(Phase::Score))
    return fail("the artifact has no program for scoring");
  if (!executor_.ranks().leads())
    return follow();
  return queue_->finish(ScoringLoop(executor_, *queue_, client).run());
}

Status Engine::follow() { return queue_->follow(); }

} // namespace llmc
