#include "runtime/train/BaseFingerprint.h"

#include "runtime/checkpoint/TensorMatch.h"
#include "runtime/checkpoint/codes/CodedMatrix.h"

#include <xxhash.h>

namespace llmc {
namespace {

constexpr int64_t kChunkBytes = 1 << 20;

/// Codes are a quarter of the size of their values, and need no arithmetic.
Result<uint64_t> hashCodes(const CodedMatrix &matrix, const Rectangle &part, uint64_t seed) {
  Codes codes;
  LLMC_TRY(matrix.read(part, codes));
  std::vector<float> terms;
  terms.reserve(2 * codes.runs.size());
  for (const RunScale &run : codes.runs) {
    terms.push_back(run.scale * static_cast<float>(run.subScale));
    terms.push_back(run.offset * static_cast<float>(run.subOffset));
  }
  seed = XXH3_64bits_withSeed(matrix.order.data(), matrix.order.size() * sizeof(int32_t), seed);
  seed = XXH3_64bits_withSeed(terms.data(), terms.size() * sizeof(float), seed);
  return XXH3_64bits_withSeed(codes.codes.data(), codes.codes.size(), seed);
}

} // namespace

Result<std::string> fingerprintBase(const Artifact &artifact, const WeightLocation &location,
                                    const Ranks &ranks) {
  if (location.isRandom)
    return "random weights";
  LLMC_ASSIGN(const Checkpoint checkpoint, Checkpoint::open(location.path));
  LLMC_ASSIGN(const TensorMatch match,
              matchTensors(checkpoint, artifact.checkpoint, artifact.weights));

  // The chunks' hashes are summed, in few enough bits that all ranks' sums add without overflow.
  constexpr uint64_t kMask = (uint64_t{1} << 63) / kMaxRanks - 1;
  std::vector<std::byte> chunk(kChunkBytes);
  uint64_t sum = 0;
  int64_t chunks = 0;
  for (const auto &[name, tensor] : match.tensors) {
    const uint64_t seed = XXH3_64bits(name.data(), name.size());
    if (const CodedMatrix *matrix = tensor->codes.get()) {
      // The experts of a transposed stack lie side by side, and are taken one at a time.
      const int64_t width = tensor->shape[tensor->shape.size() - (tensor->isTransposed ? 2 : 1)];
      const int64_t step = std::max<int64_t>(kChunkBytes / width, 1);
      for (int64_t column = 0; column < matrix->columns; column += width)
        for (int64_t row = 0; row < matrix->rows; row += step)
          if (chunks++ % ranks.count() == ranks.rank()) {
            const Rectangle part{row, std::min(step, matrix->rows - row), column, width};
            LLMC_ASSIGN(const uint64_t hash,
                        hashCodes(*matrix, part, seed + row * matrix->columns + column));
            sum += hash;
          }
      continue;
    }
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
