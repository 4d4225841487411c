// An HTTP/1.1 server that knows no routes.
#pragma once

#include "runtime/base/Status.h"

#include <functional>
#include <vector>

namespace llmc::server {

struct HttpRequest {
  std::string method, path;
  std::string host, origin, authorization; ///< Those headers, or empty.
  std::string body;
};

struct HttpReply {
  int status = 200;
  std::string body, type = "application/json";
  std::vector<std::pair<std::string, std::string>> headers;
};

/// Answers one request, with `send` or else with a stream. Nothing here waits for the client.
class Responder {
public:
  virtual ~Responder() = default;

  virtual void send(const HttpReply &reply) = 0;
  /// Server-sent events. The first call sends the headers.
  virtual void stream(std::string_view text) = 0;
  virtual void endStream() = 0;
  virtual bool isStreaming() const = 0;

  /// Called if the client leaves first, after which the functions above do nothing.
  std::function<void()> onGone;
};

class HttpHandler {
public:
  virtual ~HttpHandler() = default;

  /// May refuse a request before its body is read. Its Origin is allowed unless that is a 403.
  virtual std::optional<HttpReply> screen(const HttpRequest &request) = 0;
  virtual void handle(HttpRequest request, std::shared_ptr<Responder> responder) = 0;
  /// The reply to a request that is malformed or past a limit.
  virtual HttpReply refuse(int status, const std::string &message) = 0;
};

/// One thread runs all connections, and so the handler and each responder.
class HttpServer {
public:
  /// Clients can connect from now on, and wait until it runs. A `port` of 0 takes any.
  static Result<std::unique_ptr<HttpServer>> listen(const std::string &host, int port);
  virtual ~HttpServer() = default;

  virtual std::string url() const = 0;
  virtual bool isLoopback() const = 0;

  /// Returns after drain(), SIGTERM or SIGINT, once the requests that it has read are answered. A
  /// second signal closes their connections.
  virtual void run(HttpHandler &handler) = 0;
  virtual void drain() = 0;

  // Any thread may call these.
  /// Runs `task` on the connections' thread.
  virtual void post(std::function<void()> task) = 0;
  /// Runs it on another. Slow tasks have threads of their own, so that they hold up only each
  /// other.
  virtual void work(std::function<void()> task, bool isSlow = false) = 0;
};

} // namespace llmc::server
