// The bytes of a file, unpacked if it is gzipped.
#pragma once

#include "runtime/base/Status.h"

#include <zlib.h>

#include <array>
#include <filesystem>
#include <span>

namespace llmc {

/// zlib's own gzread would drop, unnoticed, whatever follows the last gzip member.
class ByteFile {
public:
  /// "-" is standard input.
  static Result<std::unique_ptr<ByteFile>> open(const std::filesystem::path &path);
  ByteFile(const ByteFile &) = delete;
  ByteFile &operator=(const ByteFile &) = delete;
  ~ByteFile();

  /// Returns how many it has written, which is all unless the file has ended.
  Result<size_t> read(std::span<char> bytes);

private:
  explicit ByteFile(FILE *file) : file_(file) {}
  Status refill();
  /// Moves some of the input to the output.
  Status unpack();

  FILE *file_;
  z_stream stream_{};
  bool isPacked_ = false, isInMember_ = false;
  std::array<Bytef, 1 << 16> input_{};
};

} // namespace llmc
