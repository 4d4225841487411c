#include "compiler/Import/Source/HubErrors.h"

#include "runtime/base/Json.h"
#include "runtime/base/Printable.h"

#include <algorithm>

namespace llmc {
namespace {

std::string reasonInBody(const HttpResponse &response) {
  const Result<Json> json = parseJson(response.errorBody);
  if (!json.ok()) {
    const bool isPage = response.header("content-type").find("html") != std::string::npos;
    return isPage || response.errorBody.starts_with('<') ? "" : response.errorBody;
  }
  for (const char *path : {"/error", "/error/0", "/error_description", "/errors/0/message"})
    if (const Json::json_pointer at(path); json->contains(at) && json->at(at).is_string())
      return json->at(at).get<std::string>();
  return "";
}

std::string ownReason(const HttpResponse &response, const std::string &token) {
  constexpr size_t kLongest = 400;
  constexpr std::string_view kHidden = "[token]";
  std::string reason = response.header("x-error-message");
  if (reason.empty())
    reason = reasonInBody(response);
  for (size_t at = 0; !token.empty() && (at = reason.find(token, at)) != std::string::npos;
       at += kHidden.size())
    reason.replace(at, token.size(), kHidden);
  std::ranges::replace(reason, '\n', ' ');
  reason.erase(reason.find_last_not_of(" \r") + 1);
  return printable(reason.size() > kLongest ? reason.substr(0, kLongest) + "..." : reason);
}

std::string cause(const HttpResponse &response, const HttpClient::Settings &hub,
                  std::string_view repository) {
  const std::string code = response.header("x-error-code");
  if (code == "GatedRepo")
    return fmt::format("the model is gated: accept its terms at {}/{}, and set HF_TOKEN to a token "
                       "of that account",
                       hub.origin, repository);
  if (code == "RevisionNotFound")
    return "the model has no such revision";
  if (code == "EntryNotFound")
    return "the hub has no such file";
  if (response.status == 401 || response.status == 403 || response.status == 404)
    return fmt::format("not found here or at {} (HTTP {}); if it is private, {}", hub.origin,
                       response.status,
                       hub.token.empty() ? "set HF_TOKEN" : "check that your token can read it");
  return fmt::format("{} answered HTTP {}", hub.origin, response.status);
}

} // namespace

Status explainRefusal(const HttpResponse &response, const HttpClient::Settings &hub,
                      std::string_view repository) {
  const std::string reason = ownReason(response, hub.token);
  return fail("{}{}{}", cause(response, hub, repository),
              reason.empty() ? "" : "; the hub says: ", reason);
}

} // namespace llmc
