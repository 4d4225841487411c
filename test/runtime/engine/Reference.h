// What each request should get from the toy model: run alone, with no cache, the slow way.
#pragma once

#include "runtime/engine/InOrder.h"

namespace llmc::test {

Completion referenceAnswer(const Request &request, int64_t place, int64_t maxLength);

} // namespace llmc::test
