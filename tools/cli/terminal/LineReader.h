// Reads a file or a pipe a line at a time, and can tell whether a line has arrived.
#pragma once

#include "runtime/base/Status.h"

#include <cstdint>
#include <memory>

namespace llmc {

/// Skips blank lines and a byte-order mark. A line ends in LF, CRLF or CR.
class LineReader {
public:
  struct Line {
    int64_t number = 0; ///< From 1, blank lines included.
    Result<std::string> text;
  };
  static constexpr size_t kMaxLineBytes = 64 << 20;

  /// "-" is standard input.
  static Result<std::unique_ptr<LineReader>> open(const std::string &path);
  LineReader(const LineReader &) = delete;
  LineReader &operator=(const LineReader &) = delete;
  ~LineReader();

  const std::string &name() const { return name_; }
  /// Nothing at the end. A failure to read is the last line.
  std::optional<Line> next();
  /// True if `next` would return at once.
  bool ready();

private:
  LineReader(int descriptor, std::string name) : descriptor_(descriptor), name_(std::move(name)) {}

  /// Works towards `line_`. Unless it `waits`, it stops when the input runs dry.
  void advance(bool waits);
  /// False if nothing came in time.
  bool refill(bool waits);
  void endLine();

  int descriptor_;
  std::string name_;
  std::string buffer_; ///< Unread from `scanned_` on.
  size_t scanned_ = 0;
  std::string partial_; ///< The line so far. It stops growing just past the limit.
  std::optional<Line> line_;
  int64_t number_ = 1;
  bool afterCarriageReturn_ = false, ended_ = false;
};

} // namespace llmc
