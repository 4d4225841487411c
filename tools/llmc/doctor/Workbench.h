// Runs llmc's own commands in a temporary folder. Each is a process of its own, so that a fault or
// a hang of the GPU ends only that command.
#pragma once

#include "compiler/Target/ScratchFolder.h"
#include "runtime/base/Json.h"

#include <chrono>

namespace llmc {

using Deadline = std::chrono::steady_clock::time_point;

class Workbench {
public:
  static Result<Workbench> open(Deadline deadline);

  std::string pathOf(std::string_view name) const { return folder_->pathOf(name); }
  /// Returns the file's path.
  Result<std::string> writeLines(std::string_view name, const std::vector<Json> &lines) const;

  /// A failure has the command's messages, and the signal that ended it if one did.
  Status run(const std::vector<std::string> &arguments) const;
  /// The same with `--json`. Returns the lines of its output.
  Result<std::vector<Json>> ask(std::vector<std::string> arguments) const;

private:
  Workbench(std::unique_ptr<ScratchFolder> folder, Deadline deadline)
      : folder_(std::move(folder)), deadline_(deadline) {}

  std::unique_ptr<ScratchFolder> folder_;
  Deadline deadline_;
};

} // namespace llmc
