// A Bf16Tile by each set of instructions. `Machine` has a function for each instruction, so that
// the tests can put a model in its place.
#pragma once

#include "kernels/cpu/Bf16Instructions.h"

namespace llmc::cpu {

/// A row has a lane, and each pair of weights is broadcast.
template <typename Machine>
struct Avx512Bf16Tiles {
  static void multiply(const Bf16Tile &tile) {
    for (int64_t first = 0; first < kBf16TileSize; first += kColumns)
      multiplyColumns(tile, tile.weights + first * kLinePairs, tile.sums + first * tile.sumStride);
  }
  static constexpr Bf16Instructions kInstructions = {[] {}, multiply, [] {}};

private:
  static constexpr int kColumns = 8, kVectors = kBf16TileSize / kLinePairs;

  static void multiplyColumns(const Bf16Tile &tile, const Bf16Pair *weights, float *to) {
    const auto placeOf = [&](int sum) {
      return to + sum / kVectors * tile.sumStride + sum % kVectors * kLinePairs;
    };
    typename Machine::Vector sums[kColumns * kVectors];
#pragma GCC unroll 16
    for (int sum = 0; sum < kColumns * kVectors; ++sum)
      sums[sum] = tile.resume ? Machine::load(placeOf(sum)) : Machine::broadcast(0);
    const Bf16Pair *inputs = tile.inputs;
    for (int64_t left = tile.pairs; left > 0;
         left -= kLinePairs, weights += kBf16TileSize * kLinePairs)
      for (int64_t pair = 0; pair < kLinePairs; ++pair, inputs += kBf16TileSize) {
#pragma GCC unroll 16
        for (int sum = 0; sum < kColumns * kVectors; ++sum)
          sums[sum] =
              Machine::vdpbf16ps(sums[sum], Machine::load(inputs + sum % kVectors * kLinePairs),
                                 Machine::broadcast(weights[sum / kVectors * kLinePairs + pair]));
      }
#pragma GCC unroll 16
    for (int sum = 0; sum < kColumns * kVectors; ++sum)
      Machine::store(sums[sum], placeOf(sum));
  }
};

/// The operand of ldtilecfg. Whatever is reserved or describes no register must be 0.
struct alignas(64) TileConfiguration {
  uint8_t palette, startRow, reserved[14];
  uint16_t rowBytes[16];
  uint8_t rows[16];
};
static_assert(sizeof(TileConfiguration) == 64);

/// Registers 0 to 3 are the quarters of the sums, 4 and 5 hold the weights of 16 columns each, and
/// 6 and 7 the inputs of 16 rows each.
template <typename Machine>
struct AmxBf16Tiles {
  static void start() {
    static constexpr TileConfiguration kFullRegisters = {
        .palette = 1,
        .rowBytes = {64, 64, 64, 64, 64, 64, 64, 64},
        .rows = {16, 16, 16, 16, 16, 16, 16, 16}};
    Machine::ldtilecfg(&kFullRegisters);
  }

  static void multiply(const Bf16Tile &tile) {
    enter<0>(tile);
    enter<1>(tile);
    enter<2>(tile);
    enter<3>(tile);
    constexpr int64_t kWeightBytes = kLinePairs * sizeof(Bf16Pair);
    constexpr int64_t kInputBytes = kBf16TileSize * sizeof(Bf16Pair);
    for (int64_t at = 0; at < tile.pairs * kBf16TileSize; at += kLinePairs * kBf16TileSize) {
      Machine::template tileloadd<4>(tile.weights + at, kWeightBytes);
      Machine::template tileloadd<6>(tile.inputs + at, kInputBytes);
      Machine::template tdpbf16ps<0, 4, 6>();
      Machine::template tileloadd<7>(tile.inputs + at + kHalf, kInputBytes);
      Machine::template tdpbf16ps<1, 4, 7>();
      Machine::template tileloadd<5>(tile.weights + at + kHalf * kLinePairs, kWeightBytes);
      Machine::template tdpbf16ps<2, 5, 6>();
      Machine::template tdpbf16ps<3, 5, 7>();
    }
    leave<0>(tile);
    leave<1>(tile);
    leave<2>(tile);
    leave<3>(tile);
  }

  static constexpr Bf16Instructions kInstructions = {start, multiply, Machine::tilerelease};

private:
  static constexpr int64_t kHalf = kBf16TileSize / 2;

  static float *placeOf(int quarter, const Bf16Tile &tile) {
    return tile.sums + quarter / 2 * kHalf * tile.sumStride + quarter % 2 * kHalf;
  }
  template <int kQuarter>
  static void enter(const Bf16Tile &tile) {
    if (tile.resume)
      Machine::template tileloadd<kQuarter>(placeOf(kQuarter, tile),
                                            tile.sumStride * sizeof(float));
    else
      Machine::template tilezero<kQuarter>();
  }
  template <int kQuarter>
  static void leave(const Bf16Tile &tile) {
    Machine::template tilestored<kQuarter>(placeOf(kQuarter, tile), tile.sumStride * sizeof(float));
  }
};

} // namespace llmc::cpu
