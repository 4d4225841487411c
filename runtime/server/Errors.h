// Failures in the shape that OpenAI's clients read.
#pragma once

#include "runtime/server/Http.h"

namespace llmc::server {

HttpReply errorReply(int status, const std::string &message, std::string_view code = {});

/// Clients try a 5xx again, so whatever is the request's own fault is a 400.
HttpReply errorReply(const Status &failure);

} // namespace llmc::server
