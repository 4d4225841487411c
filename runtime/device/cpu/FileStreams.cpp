#include "runtime/device/cpu/FileStreams.h"

#include "runtime/device/cpu/FileStore.h"

namespace llmc {
namespace {

using Kind = Command::Kind;

bool isEvent(const BoundCommand *command) {
  return command->kind == Kind::Record || command->kind == Kind::Wait;
}

bool touchesFile(const BoundCommand *command) {
  return command->kind == Kind::Copy &&
         (isInFileStore(command->arguments[0]) || isInFileStore(command->arguments[1]));
}

} // namespace

FileStreams::FileStreams(std::span<const BoundCommand> commands) {
  for (const BoundCommand &command : commands)
    if (command.stream != 0)
      streams_[command.stream].push_back(&command);
  std::erase_if(streams_, [](const auto &stream) {
    const auto copies = std::ranges::count_if(stream.second, touchesFile);
    return copies == 0 ||
           copies + std::ranges::count_if(stream.second, isEvent) < std::ssize(stream.second);
  });
}

void FileStreams::start() {
  marked_.clear();
  failure_ = {};
  for (const auto &stream : streams_)
    threads_.emplace_back([this, &stream] { stop(runStream(stream.second)); });
}

Status FileStreams::pass(const BoundCommand &command) {
  if (streams_.empty() || !isEvent(&command))
    return {};
  std::unique_lock lock(mutex_);
  if (command.kind == Kind::Record) {
    marked_.insert(command.event);
    changed_.notify_all();
  } else {
    changed_.wait(lock, [&] { return marked_.contains(command.event) || !failure_.ok(); });
  }
  return failure_;
}

Status FileStreams::finish(const Status &outcome) {
  stop(outcome);
  for (std::thread &thread : std::exchange(threads_, {}))
    thread.join();
  return failure_;
}

Status FileStreams::runStream(const std::vector<const BoundCommand *> &commands) {
  for (const BoundCommand *command : commands)
    LLMC_TRY(isEvent(command)
                 ? pass(*command)
                 : moveBytes(command->arguments[1], command->arguments[0], command->arguments[2]));
  return {};
}

void FileStreams::stop(const Status &reason) {
  if (reason.ok())
    return;
  const std::lock_guard lock(mutex_);
  if (failure_.ok())
    failure_ = reason;
  changed_.notify_all();
}

} // namespace llmc
