#include "runtime/server/Access.h"

#include "runtime/server/Errors.h"

#include <arpa/inet.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

namespace llmc::server {
namespace {

bool equalInAnyCase(const std::string &left, const std::string &right) {
  return left.size() == right.size() && strcasecmp(left.c_str(), right.c_str()) == 0;
}

bool isAmong(const std::string &name, const std::vector<std::string> &names) {
  return std::ranges::any_of(names,
                             [&](const std::string &each) { return equalInAnyCase(name, each); });
}

/// Without its port, or the brackets of an IPv6 address.
std::string nameOf(const std::string &host) {
  return host.starts_with('[') ? host.substr(1, host.find(']') - 1)
                               : host.substr(0, host.find(':'));
}

/// An address cannot be rebound, so beyond loopback any will do.
bool isOwnName(const std::string &name, bool isLoopback) {
  if (in_addr address{}; inet_pton(AF_INET, name.c_str(), &address) == 1)
    return !isLoopback || ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET ||
           address.s_addr == INADDR_ANY;
  if (in6_addr address{}; inet_pton(AF_INET6, name.c_str(), &address) == 1)
    return !isLoopback || IN6_IS_ADDR_LOOPBACK(&address);
  char own[HOST_NAME_MAX + 1] = {};
  return equalInAnyCase(name, "localhost") ||
         (!isLoopback && gethostname(own, HOST_NAME_MAX) == 0 && equalInAnyCase(name, own));
}

/// Its time does not depend on how much of `given` is right.
bool isKey(std::string_view given, std::string_view key) {
  size_t difference = given.size() ^ key.size();
  for (size_t at = 0; at < given.size(); ++at)
    difference |= static_cast<unsigned char>(given[at] ^ key[at % key.size()]);
  return difference == 0;
}

} // namespace

std::optional<HttpReply> Access::check(const HttpRequest &request) const {
  const std::string name = nameOf(request.host);
  if (!isOwnName(name, isLoopback) && !isAmong(name, hosts))
    return errorReply(403, "the Host header is not a name of this server; --allow-host adds one");
  if (!request.origin.empty() && !equalInAnyCase(request.origin, "http://" + request.host) &&
      !isAmong(request.origin, origins))
    return errorReply(403, "requests from that Origin are refused; --allow-origin adds one");
  // A browser sends no key with its preflight.
  if (key.empty() || request.path == "/health" || request.method == "OPTIONS")
    return std::nullopt;
  const std::string scheme = "Bearer ";
  if (equalInAnyCase(request.authorization.substr(0, scheme.size()), scheme) &&
      isKey(request.authorization.substr(scheme.size()), key))
    return std::nullopt;
  return errorReply(401, "the key is wrong or missing; send it as Authorization: Bearer KEY",
                    "invalid_api_key");
}

} // namespace llmc::server
