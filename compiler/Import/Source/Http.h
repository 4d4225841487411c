// HTTP requests through libcurl.
#pragma once

#include "runtime/base/Status.h"

#include <cstdint>
#include <functional>
#include <map>
#include <memory>

namespace llmc {

struct HttpResponse {
  long status = 0;
  std::map<std::string, std::string> headers; ///< Names in lower case.
  std::string redirect;                       ///< The absolute URL that Location names, if any.
  std::string errorBody;                      ///< Its start, if the request did not succeed.

  bool succeeded() const { return status == 200 || status == 206; }
  /// Empty if absent.
  std::string header(const std::string &name) const;
};

/// An error status is a response. A failure means that no whole response came.
class HttpClient {
public:
  struct Settings {
    std::string origin; ///< The token goes to URLs under this one, and nowhere else.
    std::string token;
    std::string certificateFile; ///< Empty for the system's.
    long stallSeconds = 0;       ///< How long to wait with no byte arriving.
  };
  /// Takes each piece of a successful response's body. A failure ends the transfer.
  using Receiver = std::function<Status(const HttpResponse &, std::string_view)>;

  explicit HttpClient(Settings settings) : settings_(std::move(settings)) {}

  /// Follows no redirect.
  Result<HttpResponse> head(const std::string &url);
  /// Follows redirects. A server that cannot start at `firstByte` answers 200 with the whole.
  Result<HttpResponse> get(const std::string &url, int64_t firstByte, const Receiver &receive,
                           std::optional<int64_t> lastByte = std::nullopt);

  /// Whether the last request failed for a connection that was refused, dropped or stalled.
  bool lostConnection() const { return lostConnection_; }
  const Settings &settings() const { return settings_; }

private:
  /// Without a receiver, asks for the headers alone.
  Result<HttpResponse> perform(const std::string &url, const std::string &range,
                               const Receiver *receive);

  Settings settings_;
  std::unique_ptr<void, void (*)(void *)> handle_{nullptr, nullptr}; ///< Made on first use.
  bool lostConnection_ = false;
};

/// Percent-encodes one part of a URL's path.
std::string escapeUrlPart(std::string_view text);

} // namespace llmc
