#include "runtime/server/Errors.h"

#include "runtime/server/Text.h"

namespace llmc::server {

HttpReply errorReply(int status, const std::string &message, std::string_view code) {
  const OrderedJson error = {{"message", message},
                             {"type", status >= 500 ? "server_error" : "invalid_request_error"},
                             {"param", nullptr},
                             {"code", code.empty() ? OrderedJson() : OrderedJson(code)}};
  HttpReply reply{status, textOf({{"error", error}})};
  if (status == 503)
    reply.headers.emplace_back("Retry-After", "1");
  if (status == 401)
    reply.headers.emplace_back("WWW-Authenticate", "Bearer");
  return reply;
}

HttpReply errorReply(const Status &failure) {
  if (failure.kind() == ErrorKind::Device || failure.kind() == ErrorKind::NotFinite)
    return errorReply(500, failure.message());
  if (failure.kind() == ErrorKind::NoSuchModel)
    return errorReply(404, failure.message(), "model_not_found");
  return errorReply(400, failure.message(),
                    failure.kind() == ErrorKind::TooLong ? "context_length_exceeded" : "");
}

} // namespace llmc::server
