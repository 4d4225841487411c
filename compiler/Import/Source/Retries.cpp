#include "compiler/Import/Source/Retries.h"

#include <algorithm>
#include <charconv>

namespace llmc {
namespace {

std::optional<int64_t> wholeNumber(std::string_view text) {
  uint32_t number = 0;
  const char *begin = text.data(), *end = begin + text.size();
  const auto parsed = std::from_chars(begin, end, number);
  return parsed.ec == std::errc() && parsed.ptr == end ? std::optional<int64_t>(number)
                                                       : std::nullopt;
}

/// The header reads `"api";r=0;t=55`: no request remains, for 55 seconds.
std::optional<int64_t> rateLimitField(std::string header, std::string_view key) {
  std::erase(header, ' ');
  const size_t at = header.find(key);
  if (at == std::string::npos)
    return std::nullopt;
  const std::string rest = header.substr(at + key.size());
  return wholeNumber(rest.substr(0, rest.find_first_of(";,")));
}

} // namespace

bool mayPass(long status) { return status == 408 || status == 429 || status >= 500; }

std::optional<std::chrono::seconds> requestedWait(const HttpResponse &response) {
  const std::string limit = response.header("ratelimit");
  if (const auto reset = rateLimitField(limit, ";t=");
      reset && response.status == 429 && rateLimitField(limit, ";r=") == 0)
    return std::chrono::seconds(*reset + 1); // The hub rounds down.
  if (const auto wait = wholeNumber(response.header("retry-after")))
    return std::chrono::seconds(*wait);
  return std::nullopt;
}

std::chrono::seconds backoff(int retry) { return std::chrono::seconds(1 << std::min(retry, 3)); }

} // namespace llmc
