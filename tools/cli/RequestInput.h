// The requests of one run or score command, and the account of how each one went.
#pragma once

#include "runtime/model/Model.h"
#include "tools/cli/terminal/LineReader.h"
#include "tools/cli/terminal/ProgressBar.h"

#include <deque>

namespace llmc {

struct InputOptions {
  std::vector<std::string> prompts;
  std::string file; ///< JSON Lines, in place of `prompts`.
  ChatOptions chat;
  std::string templateFile;
  bool json = false; ///< Answers are JSON Lines too.
};

class RequestInput {
public:
  /// Borrows `options`.
  static Result<std::unique_ptr<RequestInput>> open(const InputOptions &options);

  TextOptions textOptions() const;
  /// `base`, with the next prompt and any settings of its own.
  std::optional<Result<Request>> next(const Model &model, const Request &base);
  bool ready() { return !lines_ || lines_->ready(); }

  /// Names the earliest request that is not yet answered, such as "in.jsonl: line 3".
  std::string current() const;
  /// What opens its line of JSON: a brace, and its "id" if it has one.
  std::string startOfLine() const;
  /// Moves on from that request.
  void answered();
  /// Reports its error, and moves on.
  void refused(const Status &failure);

  /// These three keep results, warnings and the progress bar out of each other's lines.
  void print(std::string_view result);
  void warn(std::string_view message);
  void showProgress();

  /// A failure if any request was refused. Warns if there was none at all.
  Status outcome() const;

private:
  RequestInput(const InputOptions &options, std::unique_ptr<LineReader> lines);

  /// A request that is not yet answered.
  struct Open {
    int64_t number = 0; ///< Of its line or prompt.
    std::string id;     ///< As JSON, or empty.
  };

  Result<Request> parseLine(const Model &model, std::string_view line, const Request &base);

  const InputOptions &options_;
  std::unique_ptr<LineReader> lines_;
  std::deque<Open> open_;
  int64_t answered_ = 0, refused_ = 0;
  int64_t total_ = 0; ///< 0 if unknown.
  bool printsToTerminal_, midLine_ = false;
  ProgressBar progress_{"requests", ProgressBar::Unit::Items};
};

} // namespace llmc
