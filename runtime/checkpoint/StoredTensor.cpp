#include "runtime/checkpoint/StoredTensor.h"

#include "runtime/checkpoint/Convert.h"
#include "runtime/checkpoint/codes/Codes.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace llmc {

std::string describeShape(const std::vector<int64_t> &shape) {
  std::string text;
  for (const int64_t size : shape)
    text += fmt::format("{}{}", text.empty() ? "" : ", ", size);
  return "[" + text + "]";
}

Status StoredTensor::read(int64_t first, int64_t count, void *destination) const {
  assert(first >= 0 && first + count <= bytes);
  if (decoder)
    return decoder(offset + first, count, destination);
  return file->read(offset + first, count, destination).within(file->path().string());
}

Status StoredTensor::readBlock(const Rectangle &block, void *destination) const {
  // Skipping less than a page spares the disk nothing, and copying it is cheaper than another call.
  constexpr int64_t kLeastSkippedBytes = 4096;
  constexpr int64_t kSpanBytes = 64 << 10;
  const int64_t size = byteSize(*type);
  const int64_t storedRowBytes = (shape.empty() ? 1 : shape.back()) * size;
  const int64_t start = block.firstRow * storedRowBytes + block.firstColumn * size;
  const int64_t rowBytes = block.columns * size;
  if (rowBytes == storedRowBytes)
    return read(start, block.rows * rowBytes, destination);

  const int64_t gap = storedRowBytes - rowBytes;
  const int64_t rowsAtOnce = gap < kLeastSkippedBytes ? kSpanBytes / storedRowBytes : 0;
  auto *next = static_cast<std::byte *>(destination);
  if (rowsAtOnce < 2) {
    for (int64_t row = 0; row < block.rows; ++row, next += rowBytes)
      LLMC_TRY(read(start + row * storedRowBytes, rowBytes, next));
    return {};
  }
  std::byte span[kSpanBytes];
  for (int64_t top = 0; top < block.rows; top += rowsAtOnce) {
    const int64_t rows = std::min(rowsAtOnce, block.rows - top);
    LLMC_TRY(read(start + top * storedRowBytes, rows * storedRowBytes - gap, span));
    for (int64_t row = 0; row < rows; ++row)
      next = std::copy_n(span + row * storedRowBytes, rowBytes, next);
  }
  return {};
}

Result<std::vector<float>> StoredTensor::readFloats() const {
  std::vector<std::byte> stored(bytes);
  LLMC_TRY(read(0, bytes, stored.data()));
  std::vector<float> values(bytes / byteSize(*type));
  if (!values.empty())
    convertFloats(*type, stored.data(), DataType::F32, values.data(), std::ssize(values));
  return values;
}

TensorFile::~TensorFile() {
  if (descriptor_ >= 0)
    close(descriptor_);
}

Result<int64_t> TensorFile::attach(const std::filesystem::path &path) {
  path_ = path;
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  descriptor_ = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor_ < 0) {
    const int cause = errno;
    std::error_code ignored;
    if (cause == ENOENT && std::filesystem::is_symlink(path, ignored))
      return fail("{} is a link to a missing file; download it again", path.string());
    return fail("cannot open {}: {}", path.string(), std::strerror(cause));
  }
  struct stat about{};
  if (fstat(descriptor_, &about) != 0 || !S_ISREG(about.st_mode))
    return fail("{}: this is not a regular file", path.string());
  return int64_t{about.st_size};
}

void TensorFile::add(StoredTensor tensor) {
  tensor.file = this;
  tensors_.push_back(std::move(tensor));
}

void TensorFile::sortTensors() { std::ranges::sort(tensors_, {}, &StoredTensor::name); }

Status TensorFile::read(int64_t offset, int64_t count, void *destination) const {
  for (int64_t done = 0; done < count;) {
    const ssize_t got =
        pread(descriptor_, static_cast<char *>(destination) + done, count - done, offset + done);
    if (got == 0)
      return fail("the file was cut off at {} bytes while it was being read", offset + done);
    if (got < 0 && errno != EINTR)
      return fail("cannot read: {}", std::generic_category().message(errno));
    done += std::max<ssize_t>(got, 0);
  }
  return {};
}

} // namespace llmc
