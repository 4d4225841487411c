// AVX-512 BF16 and AMX in plain C++, after the pseudocode of Intel's manual. A use that would
// fault on the processor fails the test.
#pragma once

#include "kernels/cpu/Bf16Tiles.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace llmc::test {

class Bf16Model {
public:
  using Vector = std::array<uint32_t, 16>;

  static Vector load(const void *from) {
    Vector lanes;
    std::memcpy(lanes.data(), from, sizeof(lanes));
    return lanes;
  }
  static void store(const Vector &lanes, float *to) {
    std::memcpy(to, lanes.data(), sizeof(lanes));
  }
  static Vector broadcast(uint32_t pair) {
    Vector lanes;
    lanes.fill(pair);
    return lanes;
  }

  /// The second of a pair is added first.
  static Vector vdpbf16ps(Vector sums, const Vector &left, const Vector &right) {
    for (size_t lane = 0; lane < sums.size(); ++lane) {
      auto sum = std::bit_cast<float>(sums[lane]);
      for (const int half : {1, 0})
        sum = multiplyAdd(left[lane], right[lane], half, sum);
      sums[lane] = std::bit_cast<uint32_t>(sum);
    }
    return sums;
  }

  /// Reads the bytes by their offsets, so that the kernel's struct is checked too.
  static void ldtilecfg(const void *configuration) {
    const auto *bytes = static_cast<const uint8_t *>(configuration);
    ASSERT_EQ(bytes[0], 1) << "the palette";
    for (const auto &[begin, end] : {std::pair(1, 16), {32, 48}, {56, 64}})
      ASSERT_EQ(std::count(bytes + begin, bytes + end, 0), end - begin) << "from byte " << begin;
    for (int index = 0; index < kTiles; ++index) {
      const int rowBytes = bytes[16 + 2 * index] | bytes[17 + 2 * index] << 8;
      ASSERT_TRUE(bytes[48 + index] <= 16 && rowBytes <= 64 && rowBytes % 4 == 0);
      tiles()[index] = {bytes[48 + index], rowBytes / 4, {}};
    }
  }
  static void tilerelease() { tiles() = {}; }

  template <int kTile>
  static void tilezero() {
    configured(kTile).data = {};
  }
  template <int kTile>
  static void tileloadd(const void *from, int64_t strideBytes) {
    Tile &tile = configured(kTile);
    for (int row = 0; row < tile.rows; ++row)
      std::memcpy(tile.data[row].data(), static_cast<const char *>(from) + row * strideBytes,
                  tile.lanes * sizeof(uint32_t));
  }
  template <int kTile>
  static void tilestored(void *to, int64_t strideBytes) {
    const Tile &tile = configured(kTile);
    for (int row = 0; row < tile.rows; ++row)
      std::memcpy(static_cast<char *>(to) + row * strideBytes, tile.data[row].data(),
                  tile.lanes * sizeof(uint32_t));
  }

  /// The firsts and the seconds of the pairs are summed apart, and join the register at the end.
  template <int kSums, int kLeft, int kRight>
  static void tdpbf16ps() {
    static_assert(kSums != kLeft && kSums != kRight && kLeft != kRight);
    Tile &sums = configured(kSums);
    const Tile &left = configured(kLeft), &right = configured(kRight);
    ASSERT_TRUE(sums.rows == left.rows && left.lanes == right.rows && right.lanes == sums.lanes);
    for (int row = 0; row < sums.rows; ++row)
      for (int lane = 0; lane < sums.lanes; ++lane) {
        float halves[2] = {};
        for (int at = 0; at < left.lanes; ++at)
          for (const int half : {0, 1})
            halves[half] =
                multiplyAdd(left.data[row][at], right.data[at][lane], half, halves[half]);
        uint32_t &sum = sums.data[row][lane];
        sum = std::bit_cast<uint32_t>(
            flushed(flushed(std::bit_cast<float>(sum)) + flushed(halves[0] + halves[1])));
      }
  }

private:
  static constexpr int kTiles = 8;
  struct Tile {
    int rows, lanes;
    std::array<Vector, 16> data;
  };

  static std::array<Tile, kTiles> &tiles() {
    thread_local std::array<Tile, kTiles> registers = {};
    return registers;
  }
  static Tile &configured(int index) {
    EXPECT_GT(tiles().at(index).rows, 0) << "this thread has not configured tmm" << index;
    return tiles().at(index);
  }

  static float flushed(float value) { return std::abs(value) < 0x1p-126F ? 0 : value; }
  /// The product of two bf16 is exact in f32, so this rounds once.
  static float multiplyAdd(uint32_t left, uint32_t right, int half, float sum) {
    const auto widened = [half](uint32_t pair) {
      return flushed(std::bit_cast<float>(pair >> 16 * half << 16));
    };
    return flushed(widened(left) * widened(right) + flushed(sum));
  }
};

} // namespace llmc::test
