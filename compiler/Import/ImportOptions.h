// What an import fetches, and how it reports to its caller.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace llmc {

/// Either callback may be left empty.
struct ImportOptions {
  /// Called while a file downloads; the last call for a file has `done == total`, in bytes.
  std::function<void(const std::string &file, int64_t done, int64_t total)> progress;
  std::function<void(const std::string &)> warn;
  /// Downloads no weights and minds no fault in them, as for random weights or a cost report.
  bool configOnly = false;
};

} // namespace llmc
