#include "runtime/tune/DeviceArrays.h"

#include "runtime/checkpoint/Convert.h"
#include "runtime/checkpoint/Quantize.h"
#include "runtime/checkpoint/codes/Codes.h"

#include <cmath>

namespace llmc {
namespace {

/// Long arrays repeat after this many numbers. It is prime, so rows of any usual length differ.
constexpr int64_t kPeriod = 65521;

} // namespace

Result<DeviceAddress> DeviceArrays::uninitialised(int64_t bytes) {
  LLMC_ASSIGN(auto allocation, device_.allocate(std::max<int64_t>(bytes, 1)));
  return allocations_.emplace_back(std::move(allocation))->address();
}

Result<DeviceAddress> DeviceArrays::integers(const std::vector<int32_t> &values) {
  const std::string_view bytes(reinterpret_cast<const char *>(values.data()),
                               values.size() * sizeof(int32_t));
  LLMC_ASSIGN(const DeviceAddress address, uninitialised(std::ssize(bytes)));
  LLMC_TRY(repeat(address, std::ssize(bytes), bytes));
  return address;
}

Result<DeviceAddress> DeviceArrays::floats(DataType type, int64_t count) {
  LLMC_ASSIGN(const DeviceAddress address, uninitialised(count * byteSize(type)));
  LLMC_TRY(fillFloats(address, type, count, -1, 1));
  return address;
}

Status DeviceArrays::fillMatrix(DeviceAddress address, const Encoding &encoding, int64_t rows,
                                int64_t columns) {
  const float reach = std::sqrt(3 / static_cast<float>(columns));
  const DataType type = encoding.element;
  if (encoding.isGrouped())
    return repeat(address, matrixBytes(encoding, rows, columns),
                  drawStrip(encoding, columns, reach));
  if (!isQuantized(type))
    return fillFloats(address, type, rows * columns, -reach, reach);
  const std::vector<float> values = draw(rows * columns, -reach, reach);
  std::string pattern(values.size(), 0);
  const float scale = quantizeRow(values.data(), std::ssize(values), reach, type,
                                  reinterpret_cast<uint8_t *>(pattern.data()));
  LLMC_TRY(repeat(address, rows * columns, pattern));
  return fillFloats(address + scalesOffset(rows, columns), DataType::F32, rows, scale / 2, scale);
}

Status DeviceArrays::repeat(DeviceAddress address, int64_t bytes, std::string_view pattern) {
  int64_t filled = std::min(bytes, std::ssize(pattern));
  LLMC_TRY(device_.upload(address, pattern.data(), filled));
  for (; filled < bytes; filled *= 2)
    LLMC_TRY(device_.copy(address + filled, address, std::min(filled, bytes - filled)));
  return device_.synchronize();
}

std::vector<float> DeviceArrays::draw(int64_t count, float least, float most) {
  std::vector<float> values(std::min(count, kPeriod));
  std::uniform_real_distribution<float> distribution(least, most);
  std::ranges::generate(values, [&] { return distribution(random_); });
  return values;
}

std::string DeviceArrays::drawStrip(const Encoding &encoding, int64_t columns, float reach) {
  const int codeCount = 1 << bitsOf(encoding.element);
  const bool isFp8 = encoding.element == DataType::F8;
  Codes codes;
  codes.resize(kStripRows, columns);
  for (uint8_t &code : codes.codes) // Even ones avoid E4M3's NaN.
    code = static_cast<uint8_t>(random_() % codeCount & (isFp8 ? 0xfe : 0xff));
  const float scale = reach / static_cast<float>(isFp8 ? 256 : codeCount / 2);
  std::ranges::fill(codes.runs, RunScale{scale, encoding.grouping.offsets ? -reach : 0});
  std::string strip(StripLayout(encoding, columns).bytes, 0);
  packStrip(encoding, codes, 0, reinterpret_cast<std::byte *>(strip.data()));
  return strip;
}

Status DeviceArrays::fillFloats(DeviceAddress address, DataType type, int64_t count, float least,
                                float most) {
  const std::vector<float> values = draw(count, least, most);
  std::string pattern(values.size() * byteSize(type), 0);
  convertFloats(DataType::F32, values.data(), type, pattern.data(), std::ssize(values));
  return repeat(address, count * byteSize(type), pattern);
}

} // namespace llmc
