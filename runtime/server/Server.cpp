#include "runtime/server/Server.h"

#include "runtime/server/Calls.h"
#include "runtime/server/Errors.h"
#include "runtime/server/Text.h"
#include "runtime/server/Tokens.h"
#include "runtime/text/Unicode.h"

#include <thread>

namespace llmc::server {
namespace {

class Routes final : public HttpHandler {
public:
  Routes(Model &model, const ServerSettings &settings, Calls &calls)
      : model_(model), settings_(settings), calls_(calls) {}

  std::optional<HttpReply> screen(const HttpRequest &request) override {
    return settings_.access.check(request);
  }

  HttpReply refuse(int status, const std::string &message) override {
    return errorReply(status, message);
  }

  void handle(HttpRequest request, std::shared_ptr<Responder> responder) override {
    const std::string &path = request.path;
    const bool isChat = path == "/v1/chat/completions",
               completes = isChat || path == "/v1/completions";
    const bool takesBody = completes || path == "/tokenize" || path == "/detokenize";
    if (request.method == "OPTIONS")
      return responder->send({.headers = {{"Access-Control-Allow-Methods", "GET, POST"},
                                          {"Access-Control-Allow-Headers", "Authorization, *"}}});
    const std::optional<HttpReply> page = takesBody ? std::nullopt : pageAt(path);
    if (!takesBody && !page)
      return responder->send(
          errorReply(404, "there is no such route or model; chat is at /v1/chat/completions"));
    if (const char *method = takesBody ? "POST" : "GET";
        request.method != method && !(page && request.method == "HEAD")) {
      HttpReply refusal = errorReply(405, fmt::format("this route takes {}", method));
      refusal.headers.emplace_back("Allow", method);
      return responder->send(refusal);
    }
    if (page)
      return responder->send(*page);
    if (completes)
      return calls_.start(std::move(request.body), isChat, responder);
    const auto route = path == "/tokenize" ? tokenize : detokenize;
    calls_.answerAside(
        std::move(request.body),
        [this, route](std::string_view body) { return route(body, model_, settings_.offer); },
        responder);
  }

private:
  std::optional<HttpReply> pageAt(const std::string &path) const {
    if (path == "/health")
      return HttpReply{200, R"({"status": "ok"})"};
    if (path == "/metrics")
      return HttpReply{200, calls_.metrics(), "text/plain; version=0.0.4; charset=utf-8"};
    OrderedJson models = OrderedJson::array({describe(settings_.offer.model, nullptr)});
    for (const std::string &adapter : settings_.offer.adapters)
      models.push_back(describe(adapter, settings_.offer.model));
    if (path == "/v1/models")
      return HttpReply{200, textOf({{"object", "list"}, {"data", models}})};
    for (const OrderedJson &model : models)
      if (replaceAll(path, "%2F", "/") == "/v1/models/" + model["id"].get<std::string>())
        return HttpReply{200, textOf(model)};
    return std::nullopt;
  }

  OrderedJson describe(const std::string &name, const OrderedJson &parent) const {
    return {{"id", name},          {"object", "model"},
            {"created", started_}, {"owned_by", "llmc"},
            {"parent", parent},    {"max_model_len", model_.artifact().maxSequenceLength}};
  }

  Model &model_;
  const ServerSettings &settings_;
  Calls &calls_;
  int64_t started_ = std::time(nullptr);
};

} // namespace

Status serve(Model &model, std::unique_ptr<HttpServer> http, const ServerSettings &settings) {
  Calls calls(model, settings.offer, *http, settings.mostOpen);
  Routes routes(model, settings, calls);
  std::stop_source drained;
  std::jthread connections([&] {
    http->run(routes);
    drained.request_stop();
  });
  Engine &engine = model.engine();
  while (engine.awaitWork(calls.inbox(), drained.get_token())) {
    std::vector<Event> events;
    // The engine has then failed every request, which ends the server in good order.
    try {
      events = engine.wait(calls.inbox());
    } catch (const std::exception &) { // NOLINT(bugprone-empty-catch)
    }
    if (!events.empty())
      http->post([&calls, events = std::move(events)] { calls.receive(events); });
  }
  connections.join();
  engine.releaseFollowers();
  return calls.failure();
}

} // namespace llmc::server
