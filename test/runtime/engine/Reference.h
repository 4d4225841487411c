// What each request should get from the toy model: run alone, with no cache, the slow way.
#pragma once

#include "runtime/decode/Request.h"

namespace llmc::test {

Completion referenceAnswer(const Request &request, int64_t place, int64_t maxLength);
std::vector<float> referenceLogprobs(std::span<const int32_t> prompt);

} // namespace llmc::test
