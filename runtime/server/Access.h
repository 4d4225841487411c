// Who may use the server.
#pragma once

#include "runtime/server/Http.h"

namespace llmc::server {

/// Any web page can make its visitor's browser send a request to a local port, under its own Origin
/// or, by rebinding its name, under its own Host. So both must be known.
struct Access {
  std::string key; ///< Empty for none.
  bool isLoopback = true;
  std::vector<std::string> hosts, origins; ///< Allowed besides the server's own.

  /// The refusal, if there is one.
  std::optional<HttpReply> check(const HttpRequest &request) const;
};

} // namespace llmc::server
