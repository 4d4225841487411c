#include "runtime/train/BaseFingerprint.h"

#include "runtime/checkpoint/TensorMatch.h"

#include <xxhash.h>

namespace llmc {

Result<std::string> fingerprintBase(const Artifact &artifact, const WeightLocation &location,
                                    const Ranks &ranks) {
  if (location.isRandom)
    return "random weights";
  LLMC_ASSIGN(const Checkpoint checkpoint, Checkpoint::open(location.path));
  LLMC_ASSIGN(const TensorMatch match,
              matchTensors(checkpoint, artifact.checkpoint, artifact.weights));

  // The chunks' hashes are summed, in few enough bits that all ranks' sums add without overflow.
  constexpr int64_t kChunkBytes = 1 << 20;
  constexpr uint64_t kMask = (uint64_t{1} << 63) / kMaxRanks - 1;
  std::vector<std::byte> chunk(kChunkBytes);
  uint64_t sum = 0;
  int64_t chunks = 0;
  for (const auto &[name, tensor] : match.tensors) {
    const uint64_t seed = XXH3_64bits(name.data(), name.size());
    for (int64_t first = 0; first < tensor->bytes; first += kChunkBytes) {
      if (chunks++ % ranks.count() != ranks.rank())
        continue;
      const int64_t bytes = std::min(kChunkBytes, tensor->bytes - first);
      LLMC_TRY(tensor->read(first, bytes, chunk.data()));
      sum += XXH3_64bits_withSeed(chunk.data(), bytes, seed + first);
    }
  }
  sum = ranks.reduced(ranks.all(), Reduction::Sum, static_cast<int64_t>(sum & kMask));
  return fmt::format("weights with hash {:012x}", sum & kMask);
}

} // namespace llmc
