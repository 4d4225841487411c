#include "tools/cli/RequestInput.h"

#include "runtime/base/Printable.h"
#include "tools/cli/terminal/Output.h"

#include <unistd.h>

namespace llmc {
namespace {

/// 0 for a pipe, which can be read only once.
int64_t countRequests(const std::string &path) {
  std::error_code ignored;
  if (path == "-" || !std::filesystem::is_regular_file(path, ignored))
    return 0;
  const Result<std::unique_ptr<LineReader>> lines = LineReader::open(path);
  int64_t count = 0;
  while (lines.ok() && (*lines)->next())
    ++count;
  return count;
}

} // namespace

Result<std::unique_ptr<RequestInput>> RequestInput::open(const InputOptions &options) {
  std::unique_ptr<LineReader> lines;
  if (options.prompts.empty()) {
    if (options.file.empty())
      return fail("there is no input; give --prompt TEXT or --input FILE");
    LLMC_ASSIGN(lines, LineReader::open(options.file));
  }
  return std::unique_ptr<RequestInput>(new RequestInput(options, std::move(lines)));
}

RequestInput::RequestInput(const InputOptions &options, std::unique_ptr<LineReader> lines)
    : options_(options), lines_(std::move(lines)), printsToTerminal_(isatty(STDOUT_FILENO)) {
  if (progress_.onTerminal())
    total_ = lines_ ? countRequests(options.file) : std::ssize(options.prompts);
}

TextOptions RequestInput::textOptions() const {
  TextOptions text{options_.templateFile, options_.chat};
  // With --prompt there is nothing else that the template could be for.
  text.chat.wrapsPrompts |= !options_.templateFile.empty() && !lines_;
  return text;
}

std::optional<Result<Request>> RequestInput::next(const Model &model, const Request &base) {
  if (!lines_) {
    const int64_t place = answered_ + std::ssize(open_);
    if (place == std::ssize(options_.prompts))
      return std::nullopt;
    open_.push_back({place + 1});
    return model.parser().fromText(options_.prompts[place], base);
  }
  if (!lines_->ready())
    progress_.clear(); // Someone may be typing.
  const std::optional<LineReader::Line> line = lines_->next();
  if (!line)
    return std::nullopt;
  open_.push_back({line->number});
  return line->text.ok() ? parseLine(model, *line->text, base) : line->text.status();
}

Result<Request> RequestInput::parseLine(const Model &model, std::string_view line,
                                        const Request &base) {
  LLMC_ASSIGN(OrderedJson object, parseOrderedJsonLine(line));
  if (object.contains("id")) {
    open_.back().id = printableJson(object["id"].dump());
    object.erase("id");
  }
  return model.parse(std::move(object), base);
}

std::string RequestInput::startOfLine() const {
  return open_.front().id.empty() ? "{" : fmt::format(R"({{"id": {}, )", open_.front().id);
}

std::string RequestInput::current() const {
  if (lines_)
    return fmt::format("{}: line {}", lines_->name(), open_.front().number);
  return options_.prompts.size() == 1 ? "--prompt"
                                      : fmt::format("--prompt {}", open_.front().number);
}

void RequestInput::answered() {
  open_.pop_front();
  ++answered_;
}

void RequestInput::refused(const Status &failure) {
  const std::string message = failure.within(current()).message();
  progress_.clear();
  printError(message);
  if (options_.json)
    printResult(fmt::format("{}\"error\": {}}}\n", startOfLine(), jsonString(message)));
  ++refused_;
  answered();
}

void RequestInput::print(std::string_view result) {
  if (result.empty())
    return;
  if (printsToTerminal_)
    progress_.clear();
  printVerbatim(result);
  midLine_ = !result.ends_with('\n');
}

void RequestInput::warn(std::string_view message) {
  progress_.clear();
  printWarning(fmt::format("{}: {}", current(), message));
}

void RequestInput::showProgress() {
  if (total_ != 1 && !(midLine_ && printsToTerminal_))
    progress_.update(answered_, total_);
}

Status RequestInput::outcome() const {
  if (answered_ == 0 && open_.empty() && lines_)
    printWarning(fmt::format("{} holds no requests", lines_->name()));
  if (refused_ == 0)
    return {};
  return fail("{} of {} request{} failed", refused_, answered_, answered_ == 1 ? "" : "s");
}

} // namespace llmc
