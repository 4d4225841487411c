// The one file that includes Boost, which is slow to compile.
#include "runtime/server/Http.h"

#include "runtime/server/Limits.h"

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <list>
#include <set>

namespace llmc::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

class Connection;

/// What the connections of one server have in common.
struct Connections {
  HttpHandler *handler = nullptr;
  std::set<Connection *> all;
  std::list<Connection *> waiting; ///< For their clients to send a request, the longest first.
  size_t bodyBytes = 0;
  bool isDraining = false;
  std::function<void()> onClosed;
};

/// Each pending operation holds it, and so does the handler while it answers.
class Connection : public std::enable_shared_from_this<Connection> {
public:
  Connection(tcp::socket socket, Connections &shared)
      : socket_(std::move(socket)), timer_(socket_.get_executor()), shared_(shared) {
    error_code ignored;
    std::ignore = socket_.set_option(tcp::no_delay(true), ignored);
    std::ignore = socket_.non_blocking(true, ignored);
    shared_.all.insert(this);
  }

  void readRequest() {
    parser_.emplace();
    parser_->header_limit(kMaxHeaderBytes);
    parser_->body_limit(kMaxBodyBytes);
    origin_.clear();
    startWaiting(kClientTimeout);
    http::async_read_header(socket_, buffer_, *parser_, then(&Connection::screen));
  }

  /// The rest of the request is unread, so nothing more can follow on this connection.
  void refuse(const HttpReply &reply) {
    stopWaiting();
    keepsAlive_ = false;
    send(reply);
  }

  void close() {
    if (shared_.all.erase(this) == 0)
      return;
    const std::shared_ptr self = shared_from_this();
    stopWaiting();
    error_code ignored;
    std::ignore = socket_.close(ignored);
    if (const std::shared_ptr answer = std::exchange(answer_, {}).lock(); answer && answer->onGone)
      std::exchange(answer->onGone, {})();
    shared_.onClosed();
  }

  bool isReadingBody() const { return isReadingBody_; }

private:
  class Answer;

  /// A handler that goes on with `next`, unless the connection has been closed meanwhile.
  std::function<void(const error_code &, size_t)>
  then(void (Connection::*next)(const error_code &)) {
    return [self = shared_from_this(), next](const error_code &error, size_t /*bytes*/) {
      if (self->socket_.is_open())
        (*self.*next)(error);
    };
  }

  void closeAfter(std::chrono::seconds time) {
    timer_.expires_after(time);
    timer_.async_wait([self = shared_from_this()](const error_code &cancelled) {
      if (!cancelled && self->timer_.expiry() <= std::chrono::steady_clock::now())
        self->close();
    });
  }
  void stopTimer() { timer_.expires_at(std::chrono::steady_clock::time_point::max()); }

  void startWaiting(std::chrono::seconds time) {
    place_ = shared_.waiting.insert(shared_.waiting.end(), this);
    closeAfter(time);
  }

  void stopWaiting() {
    if (place_)
      shared_.waiting.erase(*std::exchange(place_, std::nullopt));
    isReadingBody_ = false;
    shared_.bodyBytes -= std::exchange(bodyBytes_, 0);
    stopTimer();
  }

  void failToRead(const error_code &error) {
    HttpHandler &handler = *shared_.handler;
    if (error == http::error::header_limit)
      refuse(handler.refuse(
          431, fmt::format("the headers are over the limit of {} bytes", kMaxHeaderBytes)));
    else if (error == http::error::body_limit || error == http::error::buffer_overflow)
      refuse(handler.refuse(413,
                            fmt::format("the body is over the limit of {} bytes", kMaxBodyBytes)));
    else if (error.category() == make_error_code(http::error::bad_method).category() &&
             error != http::error::end_of_stream && error != http::error::partial_message)
      refuse(handler.refuse(400, "the request is not HTTP/1.1: " + error.message()));
    else
      close();
  }

  HttpRequest head() const {
    const auto &message = parser_->get();
    const std::string target = message.target();
    return {message.method_string(), target.substr(0, target.find('?')), message[http::field::host],
            message[http::field::origin], message[http::field::authorization]};
  }

  void screen(const error_code &error) {
    if (error)
      return failToRead(error);
    const HttpRequest request = head();
    hasBody_ = request.method != "HEAD";
    const std::optional<HttpReply> refusal = shared_.handler->screen(request);
    if (!refusal || refusal->status != 403)
      origin_ = request.origin;
    if (refusal)
      return refuse(*refusal);
    isReadingBody_ = true;
    closeAfter(kClientTimeout);
    if (boost::beast::iequals(parser_->get()[http::field::expect], "100-continue")) {
      error_code ignored;
      socket_.write_some(asio::buffer(std::string_view("HTTP/1.1 100 Continue\r\n\r\n")), ignored);
    }
    readBody({});
  }

  void readBody(const error_code &error) {
    if (error)
      return failToRead(error);
    const size_t bytes = parser_->get().body().size();
    shared_.bodyBytes += bytes - std::exchange(bodyBytes_, bytes);
    if (bytes > kSmallBodyBytes && shared_.bodyBytes > kMaxBufferedBytes)
      return refuse(shared_.handler->refuse(503, "too many large bodies are being read"));
    if (parser_->is_done())
      return handle();
    // Beast reads only as much as the buffer has room for.
    buffer_.reserve(kSmallBodyBytes);
    http::async_read_some(socket_, buffer_, *parser_, then(&Connection::readBody));
  }

  void handle();

  /// A client that has left shows only as the end of its input.
  void watch(const std::weak_ptr<Responder> &answer) {
    socket_.async_wait(
        tcp::socket::wait_read, [self = shared_from_this(), answer](error_code error) {
          if (answer.expired() || answer.lock() != self->answer_.lock())
            return;
          // What it sends meanwhile is its next request. Past that buffer, it is not watched.
          auto &buffer = self->buffer_;
          const size_t room = std::min(buffer.max_size() - buffer.size(), kMaxHeaderBytes);
          if (!error && room > 0)
            buffer.commit(self->socket_.read_some(buffer.prepare(room), error));
          if (error && error != asio::error::would_block)
            self->close();
          else if (room > 0)
            self->watch(answer);
        });
  }

  void writeHead(const HttpReply &reply, std::optional<size_t> length) {
    http::response<http::empty_body> head(static_cast<http::status>(reply.status), 11);
    head.set(http::field::content_type, reply.type);
    head.set(http::field::cache_control, "no-store");
    head.set("X-Content-Type-Options", "nosniff");
    if (!origin_.empty())
      head.set(http::field::access_control_allow_origin, origin_);
    for (const auto &[name, value] : reply.headers)
      head.set(name, value);
    keepsAlive_ &= !shared_.isDraining && (length || takesChunks_);
    head.keep_alive(keepsAlive_);
    if (length)
      head.content_length(*length);
    else
      head.chunked(takesChunks_);
    unsent_ += (std::ostringstream() << head.base()).str();
  }

  void send(const HttpReply &reply) {
    writeHead(reply, reply.body.size());
    finish(hasBody_ ? reply.body : "");
  }

  void stream(std::string_view text, bool isFirst) {
    if (isFirst)
      writeHead({.type = "text/event-stream"}, std::nullopt);
    if (!text.empty())
      unsent_ +=
          takesChunks_ ? fmt::format("{:x}\r\n{}\r\n", text.size(), text) : std::string(text);
    flush();
  }

  void finish(std::string_view last) {
    unsent_ += last;
    answer_.reset();
    isAnswered_ = true;
    flush();
  }

  void flush() {
    if (!sending_.empty())
      return;
    if (!unsent_.empty()) {
      sending_ = std::exchange(unsent_, {});
      closeAfter(kClientTimeout);
      asio::async_write(socket_, asio::buffer(sending_), then(&Connection::sent));
    } else if (std::exchange(isAnswered_, false)) {
      keepsAlive_ && !shared_.isDraining ? readRequest() : linger();
    }
  }

  void sent(const error_code &error) {
    if (error)
      return close();
    sending_ = {};
    stopTimer();
    flush();
  }

  /// Closing with input unread would reset the connection, and the client might lose its reply.
  void linger() {
    error_code ignored;
    std::ignore = socket_.shutdown(tcp::socket::shutdown_send, ignored);
    startWaiting(std::chrono::seconds(2));
    discard({});
  }

  void discard(const error_code &error) {
    if (error)
      return close();
    buffer_.clear();
    socket_.async_read_some(buffer_.prepare(kSmallBodyBytes), then(&Connection::discard));
  }

  tcp::socket socket_;
  asio::steady_timer timer_;
  Connections &shared_;
  std::optional<std::list<Connection *>::iterator> place_;
  boost::beast::flat_buffer buffer_{kMaxHeaderBytes + kSmallBodyBytes};
  std::optional<http::request_parser<http::string_body>> parser_;
  size_t bodyBytes_ = 0;
  bool isReadingBody_ = false;

  // Of the request that is being answered.
  std::weak_ptr<Responder> answer_;
  std::string origin_;
  bool keepsAlive_ = false, takesChunks_ = true, hasBody_ = true, isAnswered_ = false;
  std::string sending_, unsent_;
};

class Connection::Answer final : public Responder {
public:
  explicit Answer(std::shared_ptr<Connection> connection) : connection_(std::move(connection)) {}

  void send(const HttpReply &reply) override {
    if (isCurrent())
      connection_->send(reply);
  }
  void stream(std::string_view text) override {
    if (isCurrent())
      connection_->stream(text, !std::exchange(isStreaming_, true));
  }
  void endStream() override {
    if (isCurrent())
      connection_->finish(connection_->takesChunks_ ? "0\r\n\r\n" : "");
  }
  bool isStreaming() const override { return isStreaming_; }

private:
  bool isCurrent() const { return connection_->answer_.lock().get() == this; }

  std::shared_ptr<Connection> connection_;
  bool isStreaming_ = false;
};

void Connection::handle() {
  stopWaiting();
  HttpRequest request = head();
  request.body = std::move(parser_->get().body());
  keepsAlive_ = parser_->get().keep_alive();
  takesChunks_ = parser_->get().version() >= 11;
  const auto answer = std::make_shared<Answer>(shared_from_this());
  answer_ = answer;
  watch(answer_);
  shared_.handler->handle(std::move(request), answer);
}

/// Asks for as many descriptors as the process may have, and leaves some for its other uses.
size_t mostConnections() {
  constexpr size_t kSpare = 128;
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur =
      std::max(files.rlim_cur, std::min<rlim_t>(files.rlim_max, 2 * kMaxConnections + kSpare));
  setrlimit(RLIMIT_NOFILE, &files);
  return std::min(kMaxConnections, std::max<size_t>(files.rlim_cur, 2 * kSpare) - kSpare);
}

class BeastServer final : public HttpServer {
public:
  /// Throws as Asio does.
  BeastServer(const std::string &host, int port) {
    const auto found = tcp::resolver(context_).resolve(host, std::to_string(port));
    const auto isV4 = [](const auto &each) { return each.endpoint().address().is_v4(); };
    const auto v4 = std::find_if(found.begin(), found.end(), isV4);
    const tcp::endpoint place = *(v4 != found.end() ? v4 : found.begin());
    acceptor_.open(place.protocol());
    acceptor_.set_option(tcp::acceptor::reuse_address(true));
    // In a rank, libc's bind is replaced to keep Open MPI on loopback. This address is the user's
    // choice.
    if (syscall(SYS_bind, acceptor_.native_handle(), place.data(), place.size()) != 0)
      throw boost::system::system_error(errno, boost::system::system_category());
    acceptor_.listen();
    place_ = acceptor_.local_endpoint();
  }

  std::string url() const override { return (std::ostringstream() << "http://" << place_).str(); }
  bool isLoopback() const override { return place_.address().is_loopback(); }

  void run(HttpHandler &handler) override {
    shared_.handler = &handler;
    shared_.onClosed = [this] { stopIfDrained(); };
    asio::signal_set signals(context_, SIGTERM, SIGINT);
    signals.async_wait([&](const error_code &cancelled, int) {
      if (cancelled)
        return;
      drain();
      dropOnInterrupt(signals);
    });
    accept();
    const auto guard = asio::make_work_guard(context_);
    context_.run();
    // A worker cannot be interrupted, so another signal now ends the process.
    signals.clear();
    for (asio::thread_pool *pool : {&workers_, &slowWorkers_}) {
      pool->stop();
      pool->join();
    }
  }

  void drain() override {
    shared_.isDraining = true;
    error_code ignored;
    std::ignore = acceptor_.close(ignored);
    for (Connection *connection : std::list(shared_.waiting))
      if (!connection->isReadingBody())
        connection->close();
    stopIfDrained();
  }

  void post(std::function<void()> task) override { asio::post(context_, std::move(task)); }
  void work(std::function<void()> task, bool isSlow) override {
    asio::post(isSlow ? slowWorkers_ : workers_, std::move(task));
  }

private:
  void stopIfDrained() {
    if (shared_.isDraining && shared_.all.empty())
      context_.stop();
  }

  /// A second SIGTERM means nothing: a scheduler's reaches a rank directly and through its
  /// launcher.
  void dropOnInterrupt(asio::signal_set &signals) {
    signals.async_wait([this, &signals](const error_code &cancelled, int number) {
      if (cancelled)
        return;
      if (number != SIGINT)
        return dropOnInterrupt(signals);
      while (!shared_.all.empty())
        (*shared_.all.begin())->close();
    });
  }

  void accept() {
    acceptor_.async_accept([this](const error_code &error, tcp::socket socket) {
      if (shared_.isDraining)
        return;
      if (!error) {
        admit(std::move(socket));
        return accept();
      }
      // Such as a lack of descriptors, which trying again at once would not mend.
      pause_.expires_after(std::chrono::milliseconds(50));
      pause_.async_wait([this](const error_code &) { accept(); });
    });
  }

  /// Silent clients give way to new ones.
  void admit(tcp::socket socket) {
    if (shared_.all.size() >= mostConnections_ && !shared_.waiting.empty())
      shared_.waiting.front()->close();
    const bool isFull = shared_.all.size() >= mostConnections_;
    const auto connection = std::make_shared<Connection>(std::move(socket), shared_);
    if (isFull)
      connection->refuse(shared_.handler->refuse(
          503, fmt::format("all {} connections are in use", mostConnections_)));
    else
      connection->readRequest();
  }

  Connections shared_;
  asio::io_context context_{1};
  tcp::acceptor acceptor_{context_};
  asio::steady_timer pause_{context_};
  tcp::endpoint place_;
  size_t mostConnections_ = mostConnections();
  asio::thread_pool workers_{4}, slowWorkers_{2};
};

} // namespace

Result<std::unique_ptr<HttpServer>> HttpServer::listen(const std::string &host, int port) {
  try {
    return std::make_unique<BeastServer>(host, port);
  } catch (const boost::system::system_error &error) {
    return fail("cannot listen on {}, port {}: {}", host, port, error.code().message());
  }
}

} // namespace llmc::server
