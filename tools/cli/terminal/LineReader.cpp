#include "tools/cli/terminal/LineReader.h"

#include <cerrno>
#include <cstring>
#include <fcntl.h>
#include <filesystem>
#include <poll.h>
#include <unistd.h>

namespace llmc {

Result<std::unique_ptr<LineReader>> LineReader::open(const std::string &path) {
  if (path == "-")
    return std::unique_ptr<LineReader>(new LineReader(STDIN_FILENO, "stdin"));
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored))
    return fail("{}: this is a folder, not a file", path);
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0)
    return fail("{}: {}", path, std::strerror(errno));
  return std::unique_ptr<LineReader>(new LineReader(descriptor, path));
}

LineReader::~LineReader() {
  if (descriptor_ != STDIN_FILENO)
    close(descriptor_);
}

std::optional<LineReader::Line> LineReader::next() {
  advance(true);
  return std::exchange(line_, std::nullopt);
}

bool LineReader::ready() {
  advance(false);
  return line_ || ended_;
}

void LineReader::advance(bool waits) {
  while (!line_ && !ended_) {
    if (scanned_ == buffer_.size()) {
      if (!refill(waits))
        return;
      continue;
    }
    if (std::exchange(afterCarriageReturn_, false) && buffer_[scanned_] == '\n') {
      ++scanned_;
      continue;
    }
    const size_t end = std::min(buffer_.find_first_of("\r\n", scanned_), buffer_.size());
    if (partial_.size() <= kMaxLineBytes)
      partial_.append(buffer_, scanned_, end - scanned_);
    scanned_ = end;
    if (end < buffer_.size()) {
      afterCarriageReturn_ = buffer_[scanned_++] == '\r';
      endLine();
    }
  }
}

bool LineReader::refill(bool waits) {
  constexpr size_t kChunkBytes = 64 << 10;
  pollfd input{descriptor_, POLLIN, 0};
  if (poll(&input, 1, waits ? -1 : 0) == 0)
    return false;
  buffer_.resize(kChunkBytes);
  const ssize_t count = read(descriptor_, buffer_.data(), buffer_.size());
  const int error = errno;
  buffer_.resize(std::max<ssize_t>(count, 0));
  scanned_ = 0;
  if (count == 0) {
    endLine();
    ended_ = true;
  } else if (count < 0 && error != EINTR && error != EAGAIN) {
    line_ = Line{number_, fail("{}", std::strerror(error))};
    ended_ = true;
  }
  return true;
}

void LineReader::endLine() {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  std::string text = std::exchange(partial_, {});
  const int64_t number = number_++;
  // Joining files can leave a mark on any line.
  if (text.starts_with(kByteOrderMark))
    text.erase(0, kByteOrderMark.size());
  if (number == 1 && (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))) {
    line_ = Line{number, fail("the file is UTF-16; save it as UTF-8")};
    ended_ = true;
  } else if (text.size() > kMaxLineBytes) {
    line_ = Line{number, fail("the line is longer than the limit of {} bytes", kMaxLineBytes)};
  } else if (text.find_first_not_of(" \t") != std::string::npos) {
    line_ = Line{number, std::move(text)};
  }
}

} // namespace llmc
