// A file of text, gzipped or not, read a piece at a time.
#pragma once

#include "runtime/train/data/ByteFile.h"

namespace llmc {

/// What comes out is UTF-8, with LF line ends and no byte-order mark.
class TextFile {
public:
  /// "-" is standard input. Refuses an empty file, and by name the binary forms that data comes in.
  static Result<TextFile> open(const std::filesystem::path &path);

  /// The first 64 KiB or so, unchecked. Valid until next() is called.
  std::string_view start() const { return block_; }
  /// The rest of a line with its LF, or a part of that. Empty at the end. Valid until the next
  /// call.
  Result<std::string_view> next();
  /// Of the last piece, from 1.
  int64_t line() const { return line_; }

private:
  explicit TextFile(std::unique_ptr<ByteFile> file) : file_(std::move(file)) {}
  Status readBlock();
  void takeText();

  std::unique_ptr<ByteFile> file_;
  std::string bytes_; ///< Read, and not yet in `block_`.
  std::string block_;
  size_t given_ = 0; ///< Of `block_`.
  uint64_t total_ = 0;
  int64_t line_ = 0;
  bool ended_ = false, bytesStartLine_ = true, pieceStartsLine_ = true;
};

inline bool isBlankText(std::string_view text) {
  return text.find_first_not_of(" \t\n") == std::string_view::npos;
}

} // namespace llmc
