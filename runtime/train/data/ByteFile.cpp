#include "runtime/train/data/ByteFile.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace llmc {
namespace {

constexpr Bytef kGzipMark[] = {0x1f, 0x8b};

} // namespace

Result<std::unique_ptr<ByteFile>> ByteFile::open(const std::filesystem::path &path) {
  FILE *handle = path == "-" ? stdin : std::fopen(path.c_str(), "rbe");
  if (!handle)
    return fail("cannot open the file: {}", std::strerror(errno));
  std::unique_ptr<ByteFile> file(new ByteFile(handle));
  constexpr int kGzipAlone = 16 + MAX_WBITS;
  if (inflateInit2(&file->stream_, kGzipAlone) != Z_OK)
    throw std::bad_alloc();
  LLMC_TRY(file->refill());
  file->isPacked_ = std::ranges::equal(std::span(file->input_).first<2>(), kGzipMark);
  return file;
}

ByteFile::~ByteFile() {
  inflateEnd(&stream_);
  if (file_ != stdin)
    std::fclose(file_);
}

Status ByteFile::refill() {
  stream_.next_in = input_.data();
  stream_.avail_in = static_cast<uInt>(std::fread(input_.data(), 1, input_.size(), file_));
  return std::ferror(file_) ? fail("cannot read the file: {}", std::strerror(errno)) : Status();
}

Status ByteFile::unpack() {
  if (!isPacked_) {
    const uInt count = std::min(stream_.avail_in, stream_.avail_out);
    stream_.next_out = std::copy_n(stream_.next_in, count, stream_.next_out);
    stream_.next_in += count;
    stream_.avail_in -= count;
    stream_.avail_out -= count;
    return {};
  }
  if (!isInMember_ && *stream_.next_in == 0) { // Tape archives pad with zeros.
    ++stream_.next_in;
    --stream_.avail_in;
    return {};
  }
  if (!isInMember_ && *stream_.next_in != kGzipMark[0])
    return fail(
        "something that is not gzipped follows the gzip data; give it as a file of its own");
  const int outcome = inflate(&stream_, Z_NO_FLUSH);
  if (outcome != Z_OK && outcome != Z_STREAM_END)
    return fail("the gzip data is {}", outcome == Z_BUF_ERROR ? "cut off" : "damaged");
  isInMember_ = outcome == Z_OK;
  if (!isInMember_)
    inflateReset(&stream_);
  return {};
}

Result<size_t> ByteFile::read(std::span<char> bytes) {
  stream_.next_out = reinterpret_cast<Bytef *>(bytes.data());
  stream_.avail_out = static_cast<uInt>(bytes.size());
  while (stream_.avail_out > 0) {
    if (stream_.avail_in == 0)
      LLMC_TRY(refill());
    if (stream_.avail_in == 0 && !isInMember_)
      break;
    LLMC_TRY(unpack());
  }
  return bytes.size() - stream_.avail_out;
}

} // namespace llmc
