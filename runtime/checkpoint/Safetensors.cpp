#include "runtime/checkpoint/Safetensors.h"

#include "runtime/base/Json.h"

#include <algorithm>
#include <cstring>

namespace llmc {
namespace fs = std::filesystem;
namespace {

constexpr int64_t kLengthBytes = 8;

/// Recognises what people have in place of safetensors, by a file's first bytes.
Status refuseOtherFormats(std::string_view start) {
  if (start.starts_with("version https://git-lfs"))
    return fail("this is a Git LFS pointer, not the weights; run `git lfs pull` in its folder");
  if (start.starts_with("GGUF"))
    return fail("this is a GGUF file, not safetensors; give it a name that ends in .gguf");
  // The shorter signatures below could also be the length of a header, whose top byte is zero.
  if (start.size() > kLengthBytes && start[kLengthBytes - 1] == 0 && start[kLengthBytes] == '{')
    return {};
  if (start.starts_with("PK\x03\x04") || start.starts_with("\x80\x02"))
    return fail("this is a PyTorch pickle, not safetensors; load the model with transformers and "
                "write it out with save_pretrained");
  if (start.starts_with("<!") || start.starts_with("<html"))
    return fail("this is a web page, not the weights; download the file again");
  return {};
}

std::optional<DataType> floatTypeSpelled(std::string_view typeName) {
  if (typeName == "F32")
    return DataType::F32;
  if (typeName == "BF16")
    return DataType::BF16;
  if (typeName == "F16")
    return DataType::F16;
  return std::nullopt;
}

Result<std::vector<int64_t>> sizesIn(const Json &entry, const char *key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array())
    return fail("it has no list \"{}\"", key);
  if (list->size() > kMaxTensorRank)
    return fail("\"{}\" has {} entries; the limit is {}", key, list->size(), kMaxTensorRank);
  std::vector<int64_t> sizes;
  for (const Json &size : *list) {
    // The bound leaves room to add the header's length to an offset.
    if (!size.is_number_unsigned() || size.get<uint64_t>() >> 62 != 0)
      return fail("\"{}\" holds something that is no size", key);
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

bool hasControlCharacter(std::string_view text) {
  return std::ranges::any_of(text, [](unsigned char character) { return character < ' '; });
}

/// The offset that it returns counts from the end of the header.
Result<StoredTensor> parseEntry(const std::string &name, const Json &entry) {
  const auto typeName = entry.find("dtype");
  if (typeName == entry.end() || !typeName->is_string() ||
      hasControlCharacter(typeName->get<std::string>()))
    return fail("it has no \"dtype\"");
  StoredTensor tensor{.name = name, .typeName = typeName->get<std::string>()};
  tensor.type = floatTypeSpelled(tensor.typeName);
  LLMC_ASSIGN(tensor.shape, sizesIn(entry, "shape"));
  LLMC_ASSIGN(const std::vector<int64_t> range, sizesIn(entry, "data_offsets"));
  if (range.size() != 2 || range[0] > range[1])
    return fail("\"data_offsets\" is {}, which is no range", describeShape(range));
  tensor.offset = range[0];
  tensor.bytes = range[1] - range[0];

  // Tensors of other types are never read, so their sizes do not matter.
  int64_t needed = tensor.type ? byteSize(*tensor.type) : 1;
  for (const int64_t size : tensor.shape)
    if (__builtin_mul_overflow(needed, size, &needed))
      return fail("the shape {} is too large", describeShape(tensor.shape));
  if (tensor.type && needed != tensor.bytes)
    return fail("{} {} takes {} bytes, but it has {}", describeShape(tensor.shape), tensor.typeName,
                needed, tensor.bytes);
  return tensor;
}

Status checkRanges(const std::vector<StoredTensor> &tensors, int64_t fileBytes) {
  std::vector<const StoredTensor *> byOffset;
  byOffset.reserve(tensors.size());
  for (const StoredTensor &tensor : tensors)
    byOffset.push_back(&tensor);
  std::ranges::sort(byOffset, {}, [](const StoredTensor *tensor) {
    return std::pair(tensor->offset, tensor->bytes);
  });
  int64_t end = 0;
  for (const StoredTensor *tensor : byOffset) {
    if (tensor->offset < end)
      return fail("the header is damaged: tensor {} overlaps another", tensor->name);
    end = tensor->offset + tensor->bytes;
  }
  if (end > fileBytes)
    return fail("the file is cut off at {} of {} bytes; download or copy it again", fileBytes, end);
  return {};
}

} // namespace

Result<std::unique_ptr<SafetensorsFile>> SafetensorsFile::open(const fs::path &path) {
  std::unique_ptr<SafetensorsFile> file(new SafetensorsFile);
  LLMC_ASSIGN(const int64_t fileBytes, file->attach(path));
  LLMC_TRY(file->readHeader(fileBytes).within(path.string()));
  return file;
}

Status SafetensorsFile::readHeader(int64_t fileBytes) {
  std::string start(std::min<int64_t>(fileBytes, 32), '\0');
  LLMC_TRY(read(0, std::ssize(start), start.data()));
  LLMC_TRY(refuseOtherFormats(start));
  if (fileBytes <= kLengthBytes)
    return fail("the file is cut off at {} bytes; download or copy it again", fileBytes);
  if (start[kLengthBytes] != '{')
    return fail("this is not a safetensors file");

  uint64_t headerBytes = 0;
  std::memcpy(&headerBytes, start.data(), kLengthBytes);
  if (headerBytes > kMaxSafetensorsHeaderBytes)
    return fail("the header has {} bytes; the limit is {}", headerBytes,
                kMaxSafetensorsHeaderBytes);
  const int64_t dataStart = kLengthBytes + static_cast<int64_t>(headerBytes);
  if (dataStart > fileBytes)
    return fail("the file is cut off at {} bytes, inside its header; download or copy it again",
                fileBytes);
  std::string text(headerBytes, '\0');
  LLMC_TRY(read(kLengthBytes, std::ssize(text), text.data()));
  LLMC_ASSIGN(const Json header, parseJson(text).within("the header is damaged"));

  for (const auto &[name, entry] : header.items()) {
    if (name == "__metadata__")
      continue;
    if (hasControlCharacter(name))
      return fail("the header is damaged: a tensor's name has a control character");
    LLMC_ASSIGN(StoredTensor tensor, parseEntry(name, entry).within("tensor " + name));
    tensor.offset += dataStart;
    add(std::move(tensor));
  }
  return checkRanges(tensors(), fileBytes);
}

} // namespace llmc
