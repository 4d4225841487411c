#include "tools/cli/Chat.h"

#include "runtime/base/Printable.h"
#include "runtime/engine/InOrder.h"
#include "runtime/text/Conversation.h"
#include "runtime/text/reply/ReplyParser.h"
#include "tools/cli/RankProcess.h"
#include "tools/cli/Run.h"
#include "tools/cli/terminal/LineEditor.h"
#include "tools/cli/terminal/LineReader.h"
#include "tools/cli/terminal/Output.h"

#include <unistd.h>

#include <atomic>
#include <csignal>

namespace llmc {
namespace {

constexpr char kHelp[] = "/clear starts again, and /exit or Ctrl-D ends. Ctrl-C stops an answer. A "
                         "line that ends in \\ goes on.";

std::atomic<bool> isInterrupted = false;

void catchInterrupts() {
  struct sigaction action{};
  action.sa_handler = [](int) { isInterrupted = true; };
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
}

class Conversing {
public:
  Conversing(Model &model, GenerationSettings settings)
      : model_(model), settings_(std::move(settings)) {
    if (isatty(STDIN_FILENO))
      editor_.emplace();
  }

  Status run() {
    // A model that cannot chat says so before anything is typed.
    LLMC_TRY(requestFor(OrderedJson::array({chatMessage("user", "Hello")})).status());
    if (editor_) {
      printNote(kHelp);
      catchInterrupts();
    } else {
      LLMC_ASSIGN(lines_, LineReader::open("-"));
    }
    while (!outputIsLost()) {
      LLMC_ASSIGN(const std::optional<std::string> text, readTurn());
      if (!text || text == "/exit")
        break;
      if (text == "/clear")
        messages_.clear();
      else if (text == "/help")
        printNote(kHelp);
      else if (!text->empty())
        LLMC_TRY(takeTurn(*text));
    }
    return {};
  }

private:
  Result<std::optional<std::string>> readLine(bool goesOn) {
    if (editor_)
      return editor_->read(goesOn ? "... " : ">>> ");
    const std::optional<LineReader::Line> line = lines_->next();
    if (!line)
      return std::nullopt;
    LLMC_TRY(line->text.status());
    return *line->text;
  }

  Result<std::optional<std::string>> readTurn() {
    for (std::string text;; text.back() = '\n') {
      LLMC_ASSIGN(const std::optional<std::string> line, readLine(!text.empty()));
      if (editor_ && editor_->wasDropped())
        return "";
      if (!line)
        return text.empty() ? std::nullopt : std::optional(text);
      text += *line;
      if (editor_ && LineEditor::hasMore())
        text += '\n';
      else if (!text.ends_with('\\'))
        return text;
    }
  }

  Result<Request> requestFor(const OrderedJson &messages) const {
    return model_.parser().fromConversation({{"messages", messages}}, {.settings = settings_});
  }

  /// Forgets the earliest turns, until a quarter of the model's length is left for the answer.
  Result<Request> fit(OrderedJson &messages) const {
    const int64_t most = model_.artifact().maxSequenceLength * 3 / 4;
    for (size_t dropped = 0;; ++dropped) {
      LLMC_ASSIGN(Request request, requestFor(messages));
      if (std::ssize(request.prompt) <= most || messages.size() == 1) {
        LLMC_TRY(checkPrompt(request.prompt, model_.artifact()));
        if (dropped > 0)
          printNote(
              fmt::format("to stay within --max-seq-len, the model no longer sees the earliest {}",
                          dropped == 1 ? "turn" : fmt::format("{} turns", dropped)));
        return request;
      }
      messages.erase(messages.begin(), messages.begin() + 2);
    }
  }

  /// A turn that fails leaves the conversation as it was. Only the device's failure ends it.
  Status takeTurn(const std::string &text) {
    OrderedJson messages = messages_;
    messages.push_back(chatMessage("user", text));
    settings_.sample = turns_++;
    const Result<Request> request = fit(messages);
    const Result<Reply> reply = request.ok() ? answer(*request) : request.status();
    if (reply.ok()) {
      messages_ = std::move(messages);
      messages_.push_back(messageOf(*reply));
    } else if (editor_ && reply.status().kind() != ErrorKind::Device) {
      printError(reply.status().message());
    } else {
      return reply.status();
    }
    return {};
  }

  Result<Reply> answer(const Request &request) {
    Engine &engine = model_.engine();
    const auto inbox = std::make_shared<Inbox>();
    isInterrupted = false;
    LLMC_ASSIGN(const RequestId id, engine.submit(request, inbox));
    ReplyParser parser(request.reply);
    Reply reply;
    Completion completion;
    std::optional<Result<Ending>> end;
    while (!end) {
      if (isInterrupted || outputIsLost())
        engine.cancel(id);
      for (Event &event : engine.wait(*inbox)) {
        completion.append(event.output);
        show(parser.push(event.output.text), reply);
        end = std::move(event.end);
      }
    }
    show(parser.finish(), reply);
    printVerbatim("\n");
    LLMC_ASSIGN(static_cast<Ending &>(completion), *end);
    if (completion.reason == FinishReason::Length)
      printWarning(explainCut(completion, model_.artifact()));
    return reply;
  }

  /// A model's words must not steer the terminal. Its reasoning is dim there, and elsewhere left
  /// out.
  void show(const Reply &piece, Reply &reply) const {
    const bool endsThought =
        !reply.reasoning.empty() && reply.content.empty() && !piece.content.empty();
    reply.append(piece);
    if (!printsToTerminal_)
      return printVerbatim(piece.content);
    if (!piece.reasoning.empty())
      printVerbatim("\x1b[2m" + printable(piece.reasoning, "\n\t") + "\x1b[0m");
    printVerbatim((endsThought ? "\n\n" : "") + printable(piece.content, "\n\t"));
  }

  Model &model_;
  GenerationSettings settings_;
  std::optional<LineEditor> editor_;
  std::unique_ptr<LineReader> lines_; ///< In its place, for a pipe.
  bool printsToTerminal_ = isatty(STDOUT_FILENO);
  OrderedJson messages_ = OrderedJson::array();
  int64_t turns_ = 0;
};

} // namespace

Status chat(const ChatCommandOptions &options) {
  LLMC_TRY(options.settings.check());
  if (!speaksForJob())
    return followFirstRank(options.model);
  LLMC_ASSIGN(const auto model, loadModel(options.model, TextOptions{options.templateFile,
                                                                     {.system = options.system}}));
  LLMC_ASSIGN(GenerationSettings settings, resolveSettings(*model, options.settings));
  settings.maxNewTokens = settings.maxNewTokens.value_or(model->artifact().maxSequenceLength);
  Status outcome = Conversing(*model, std::move(settings)).run();
  model->engine().releaseFollowers();
  return outcome;
}

} // namespace llmc
