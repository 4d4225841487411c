#include "kernels/abi/Random.h"
#include "runtime/checkpoint/Convert.h"
#include "runtime/checkpoint/WeightSource.h"

#include <cmath>
#include <cstring>

namespace llmc {
namespace {

/// Output number `index` of the SplitMix64 generator that starts at `seed`.
uint64_t splitMix(uint64_t seed, uint64_t index) {
  return scramble64(seed + (index + 1) * 0x9e3779b97f4a7c15);
}

uint64_t seedOf(std::string_view name, uint64_t seed) {
  for (const unsigned char character : name)
    seed = splitMix(seed, character);
  return seed;
}

/// Values are uniform within `reach` of `centre`.
struct Spread {
  float centre, reach;
};

Spread spreadOf(const WeightPiece &piece, float rowEnergy) {
  if (piece.storedShape.size() < 2)
    return piece.tensor.ends_with("bias") ? Spread{0, 0.02F} : Spread{1, 0.1F};
  return {0, std::sqrt(3 * rowEnergy / static_cast<float>(piece.sourceColumns()))};
}

class RandomSource final : public WeightSource {
public:
  RandomSource(uint64_t seed, float rowEnergy) : seed_(seed), rowEnergy_(rowEnergy) {}

  Status fill(const Tile &tile, TileScratch &scratch) const override {
    // One output of the generator serves four columns.
    constexpr int64_t kDrawsPerWord = sizeof(uint64_t) / sizeof(uint16_t);
    // An even number of levels leaves out zero, and with these the least still counts in f16.
    constexpr int kLevels = 4096;
    constexpr float kMiddle = (kLevels - 1) / 2.0F;

    const uint64_t seed = seedOf(tile.piece->tensor, seed_);
    const auto [centre, reach] = spreadOf(*tile.piece, rowEnergy_);
    const float step = reach / kMiddle;
    const int64_t firstWord = tile.firstColumn / kDrawsPerWord;
    const int64_t words = ceilDiv(tile.firstColumn + tile.columns, kDrawsPerWord) - firstWord;
    auto *bits = reinterpret_cast<std::byte *>(scratch.first);
    const std::byte *draws = bits + tile.firstColumn % kDrawsPerWord * sizeof(uint16_t);

    for (int64_t row = 0; row < tile.rows; ++row) {
      const uint64_t rowSeed = splitMix(seed, tile.firstRow + row);
      for (int64_t index = 0; index < words; ++index) {
        const uint64_t word = splitMix(rowSeed, firstWord + index);
        std::memcpy(bits + index * sizeof word, &word, sizeof word);
      }
      for (int64_t column = 0; column < tile.columns; ++column) {
        uint16_t draw;
        std::memcpy(&draw, draws + column * sizeof draw, sizeof draw);
        scratch.second[column] = centre + (static_cast<float>(draw % kLevels) - kMiddle) * step;
      }
      convertFloats(DataType::F32, scratch.second, tile.type,
                    tile.destination + row * tile.destinationStride, tile.columns);
    }
    return {};
  }

private:
  uint64_t seed_;
  float rowEnergy_;
};

} // namespace

std::unique_ptr<WeightSource> makeRandomSource(uint64_t seed, float rowEnergy) {
  return std::make_unique<RandomSource>(seed, rowEnergy);
}

} // namespace llmc
