// Turns the C API's requests into the engine's.
#pragma once

#include "runtime/api/Model.h"

#include <variant>

namespace llmc::api {

struct ConversationJson {
  std::string_view text;
};

/// A request whose structs and pointers are sound. Its values may still be refused.
struct GivenRequest {
  std::variant<std::string_view, std::span<const int32_t>, std::span<const llmc_message>,
               ConversationJson>
      prompt;
  GenerationSettings settings;
  const char *completion = nullptr;
};

/// Borrows the prompts. A failure is a mistake in the call.
Result<std::vector<GivenRequest>>
readRequests(const llmc_model &model, const llmc_request *requests, size_t count, PromptUse use);

/// Tokenises them all, so that a refusal comes before any work is spent.
Result<std::vector<Request>> prepareRequests(const llmc_model &model,
                                             std::span<const GivenRequest> requests, PromptUse use);

/// Names the request's place, if there are several.
Status withinRequest(const Status &status, size_t place, size_t count);

} // namespace llmc::api
