// The answers of one call, and their views for C.
#pragma once

#include "runtime/api/llmc.h"
#include "runtime/decode/Request.h"

#include <optional>
#include <string>
#include <vector>

namespace llmc::api {

struct Answer {
  llmc_finish finish = LLMC_FINISH_CANCELLED;
  std::vector<int32_t> prompt;
  Output output;
  bool hasText = false;
  int64_t cachedTokens = 0;
  ReplySyntax syntax;
  std::string message; ///< Made by publish().
};

/// The caller's to free.
llmc_results *publish(std::vector<Answer> answers);

} // namespace llmc::api
