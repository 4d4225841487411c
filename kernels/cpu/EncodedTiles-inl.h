// The tiles in which rows meet a weight in strips, and the arithmetic on exact inputs. Each kind of
// arithmetic says how a block of inputs and a block of weights lie, and multiplies them.
#if defined(LLMC_CPU_ENCODED_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LLMC_CPU_ENCODED_TILES_INL_H
#undef LLMC_CPU_ENCODED_TILES_INL_H
#else
#define LLMC_CPU_ENCODED_TILES_INL_H
#endif

#include "kernels/cpu/Prefetch.h"
#include "kernels/cpu/Strips-inl.h"

HWY_BEFORE_NAMESPACE();
namespace llmc::cpu::HWY_NAMESPACE {

/// Blocks that are unpacked at once, to stay in the first-level cache. Rows of inputs lie this many
/// blocks apart.
inline constexpr int64_t kChunkBlocks = 16;
/// A tile is at least two vectors wide, so that each input that is loaded meets both.
inline constexpr int kEncodedTileRows = 4;
inline constexpr int kTileStrips = kStripVectors > 1 ? 1 : 2;
inline constexpr int kTileVectors = kTileStrips * kStripVectors;

/// Calls `body(row, vector)`, unrolled.
template <int kRows, int kVectors = kTileVectors, typename Body>
HWY_INLINE void forEachSum(const Body &body) {
  HWY_UNROLL(16)
  for (int index = 0; index < kRows * kVectors; ++index) [[clang::always_inline]]
    body(index / kVectors, index % kVectors);
}

struct ExactArithmetic {
  struct Inputs {
    float values[kBlockCodes];
  };
  struct Weights {
    Floats values[kBlockCodes][kTileVectors];
  };

  static HWY_INLINE void prepare(const float *values, int64_t blocks, Inputs *inputs) {
    std::memcpy(inputs, values, blocks * sizeof(Inputs));
  }

  template <DataType kElement>
  static HWY_INLINE void unpack(StripReader<kElement> &reader, int strip, Weights &weights) {
    constexpr int kRuns = StripReader<kElement>::kRuns;
    RunTerms terms[kRuns];
    const uint8_t *codes = reader.next(terms);
    HWY_UNROLL(1)
    for (int quad = 0; quad < kBlockCodes / 4; ++quad)
      for (int vector = 0; vector < kStripVectors; ++vector) {
        const RunTerms &run = terms[quad * 4 * kRuns / kBlockCodes];
        const Words levels = quadOf<kElement>(codes, vector, quad);
        HWY_UNROLL(4)
        for (int place = 0; place < 4; ++place)
          weights.values[4 * quad + place][strip * kStripVectors + vector] =
              hn::MulAdd(levelOf<kElement>(levels, place), run.scale[vector], run.bias[vector]);
      }
  }

  template <int kRows>
  static HWY_INLINE void multiply(const Weights *chunk, int64_t blocks, const Inputs *inputs,
                                  Floats (&sums)[kRows][kTileVectors], WindowFetch &fetch) {
    HWY_UNROLL(1)
    for (int64_t block = 0; block < blocks; ++block) {
      fetch.advance();
      accumulate(chunk[block], inputs + block, sums);
    }
  }

  /// A block is summed by itself, so that one need not wait for the last.
  template <int kRows>
  static HWY_INLINE void accumulate(const Weights &weights, const Inputs *inputs,
                                    Floats (&sums)[kRows][kTileVectors]) {
    Floats own[kRows][kTileVectors];
    forEachSum<kRows>([&](int row, int vector) HWY_ATTR { own[row][vector] = splat(0); });
    HWY_UNROLL(2)
    for (int column = 0; column < kBlockCodes; ++column)
      forEachSum<kRows>([&](int row, int vector) HWY_ATTR {
        own[row][vector] =
            hn::MulAdd(weights.values[column][vector],
                       splat(inputs[row * kChunkBlocks].values[column]), own[row][vector]);
      });
    forEachSum<kRows>([&](int row, int vector) HWY_ATTR {
      sums[row][vector] = hn::Add(sums[row][vector], own[row][vector]);
    });
  }
};

} // namespace llmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
