// Keeps other runs from an output folder, from before it is looked at until the last write.
#pragma once

#include "runtime/base/Status.h"

#include <filesystem>

namespace llmc {

/// A lock on the file .NAME.llmc-lock beside the folder, since a save replaces the folder itself.
/// The kernel releases it when the process dies, so a file that is left behind stops nobody.
class OutputLock {
public:
  /// Never waits. The folder need not exist.
  static Result<OutputLock> acquire(const std::filesystem::path &folder);
  OutputLock(OutputLock &&other) noexcept
      : file_(std::move(other.file_)), descriptor_(std::exchange(other.descriptor_, -1)) {}
  ~OutputLock();

private:
  OutputLock(std::filesystem::path file, int descriptor)
      : file_(std::move(file)), descriptor_(descriptor) {}

  std::filesystem::path file_;
  int descriptor_;
};

} // namespace llmc
