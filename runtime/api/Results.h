// The answers of one call, and their views for C.
#pragma once

#include "runtime/api/llmc.h"

#include <optional>
#include <string>
#include <vector>

namespace llmc::api {

struct Answer {
  llmc_finish finish = LLMC_FINISH_CANCELLED;
  std::vector<int32_t> prompt, tokens;
  std::optional<std::string> text;
  std::vector<float> logprobs;
};

/// The caller's to free.
llmc_results *publish(std::vector<Answer> answers);

} // namespace llmc::api
