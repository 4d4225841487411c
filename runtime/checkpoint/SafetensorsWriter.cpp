#include "runtime/checkpoint/SafetensorsWriter.h"

#include "runtime/base/Json.h"
#include "runtime/checkpoint/Convert.h"

#include <cerrno>
#include <cstring>
#include <fcntl.h>
#include <numeric>
#include <unistd.h>

namespace llmc {
namespace fs = std::filesystem;
namespace {

const char *spellingOf(DataType type) {
  assert(type != DataType::I32);
  if (type == DataType::F32)
    return "F32";
  return type == DataType::BF16 ? "BF16" : "F16";
}

} // namespace

int64_t TensorDeclaration::elements() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

Result<std::unique_ptr<SafetensorsWriter>>
SafetensorsWriter::create(const fs::path &path, std::vector<TensorDeclaration> tensors) {
  Json header;
  // transformers refuses a file that does not say this.
  header["__metadata__"]["format"] = "pt";
  int64_t dataBytes = 0;
  for (const TensorDeclaration &tensor : tensors) {
    const int64_t start = dataBytes;
    dataBytes += tensor.elements() * byteSize(tensor.type);
    header[tensor.name] = {{"dtype", spellingOf(tensor.type)},
                           {"shape", tensor.shape},
                           {"data_offsets", {start, dataBytes}}};
  }
  std::string text = header.dump(-1, ' ', true, Json::error_handler_t::replace);
  // Readers that map the file want aligned data.
  text.resize(roundUp(std::ssize(text), 8), ' ');
  const int64_t headerBytes = std::ssize(text);

  FILE *file = std::fopen(path.c_str(), "wbe");
  if (!file)
    return fail("cannot write {}: {}", path.string(), std::strerror(errno));
  std::unique_ptr<SafetensorsWriter> writer(new SafetensorsWriter(path, file, std::move(tensors)));
  // Where space cannot be reserved, a full disk shows in a later write.
  const int64_t fileBytes = int64_t{sizeof headerBytes} + headerBytes + dataBytes;
  if (fallocate(fileno(file), 0, 0, fileBytes) != 0 &&
      (errno == ENOSPC || errno == EDQUOT || errno == EFBIG))
    return fail("cannot write {}, which needs {} bytes: {}", path.string(), fileBytes,
                std::strerror(errno));
  LLMC_TRY(writer->write(&headerBytes, sizeof headerBytes));
  LLMC_TRY(writer->write(text.data(), headerBytes));
  return writer;
}

SafetensorsWriter::~SafetensorsWriter() {
  if (!file_)
    return;
  std::fclose(file_);
  std::error_code ignored;
  fs::remove(path_, ignored);
}

Status SafetensorsWriter::append(const float *values, int64_t count) {
  constexpr int64_t kBlockElements = 1 << 18;
  while (count > 0) {
    assert(current_ < tensors_.size());
    const TensorDeclaration &tensor = tensors_[current_];
    const int64_t taken = std::min({count, kBlockElements, tensor.elements() - written_});
    if (taken == 0) {
      ++current_;
      written_ = 0;
      continue;
    }
    rounded_.resize(taken * byteSize(tensor.type));
    LLMC_TRY(
        convertWeights(tensor.name, DataType::F32, values, tensor.type, rounded_.data(), taken));
    LLMC_TRY(write(rounded_.data(), std::ssize(rounded_)));
    values += taken;
    count -= taken;
    written_ += taken;
  }
  return {};
}

Status SafetensorsWriter::finish() {
  for (; current_ < tensors_.size(); ++current_, written_ = 0)
    assert(written_ == tensors_[current_].elements());
  if (std::fflush(file_) != 0 || fsync(fileno(file_)) != 0)
    return failure();
  return std::fclose(std::exchange(file_, nullptr)) == 0 ? Status() : failure();
}

Status SafetensorsWriter::write(const void *bytes, int64_t count) {
  return std::cmp_equal(std::fwrite(bytes, 1, count, file_), count) ? Status() : failure();
}

Status SafetensorsWriter::failure() const {
  return fail("cannot write {}: {}", path_.string(), std::strerror(errno));
}

} // namespace llmc
