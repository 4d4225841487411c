#include "runtime/checkpoint/codes/ScaleCache.h"

#include "runtime/base/CacheFolder.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <fcntl.h>
#include <unistd.h>

namespace llmc {
namespace fs = std::filesystem;

ScaleCache::ScaleCache(const StoredTensor &tensor, const Encoding &encoding) : encoding_(encoding) {
  if (cacheFolder().empty())
    return;
  std::error_code ignored;
  const std::string key =
      fmt::format("{}\n{}\n{}\n{}", LLMC_VERSION,
                  fs::absolute(tensor.file->path(), ignored).lexically_normal().string(),
                  tensor.name, nameOf(encoding));
  const fs::path folder = cacheFolder() / "scales";
  fs::create_directories(folder, ignored);
  const fs::path path = folder / fmt::format("{:016x}", XXH3_64bits(key.data(), key.size()));
  descriptor_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
}

ScaleCache::~ScaleCache() {
  if (descriptor_ >= 0)
    close(descriptor_);
}

uint32_t ScaleCache::hashOf(const GroupScales &scales, const float *values) const {
  const uint64_t ofValues = XXH3_64bits(values, encoding_.grouping.columns * sizeof(float));
  // Never 0, which is what a hole in the file reads as.
  return static_cast<uint32_t>(XXH3_64bits_withSeed(&scales, sizeof scales, ofValues)) | 1;
}

void ScaleCache::find(int64_t firstGroup, const float *values, std::span<GroupScales> scales) {
  records_.assign(scales.size(), {});
  const size_t bytes = records_.size() * sizeof(Record);
  const auto place = static_cast<off_t>(firstGroup * sizeof(Record));
  std::ignore = pread(descriptor_, records_.data(), bytes, place);
  bool isChanged = false;
  for (size_t group = 0; group < scales.size(); ++group, values += encoding_.grouping.columns) {
    Record &record = records_[group];
    if (record.hash != hashOf(record.scales, values)) {
      record.scales = searchScales(encoding_, values, /*isQuick=*/false);
      record.hash = hashOf(record.scales, values);
      isChanged = true;
    }
    scales[group] = record.scales;
  }
  if (isChanged)
    std::ignore = pwrite(descriptor_, records_.data(), bytes, place);
}

} // namespace llmc
