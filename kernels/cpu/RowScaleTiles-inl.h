// The arithmetic on 8-bit levels that have one scale for all of K, as --quantize int8 makes them.
// That scale is not applied block by block, and the levels' center is taken off as an integer.
#if defined(LLMC_CPU_ROW_SCALE_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LLMC_CPU_ROW_SCALE_TILES_INL_H
#undef LLMC_CPU_ROW_SCALE_TILES_INL_H
#else
#define LLMC_CPU_ROW_SCALE_TILES_INL_H
#endif

#include "kernels/cpu/RoundedTiles-inl.h"

#include <numeric>
#include <span>

#if HWY_TARGET <= HWY_AVX2
HWY_BEFORE_NAMESPACE();
namespace llmc::cpu::HWY_NAMESPACE {

inline constexpr int32_t kByteCenter = Encoding{DataType::I8}.center();

template <bool kWithVnni>
struct RowScaleArithmetic;

/// With VNNI, inputs are bytes with a scale for each block.
template <>
struct RowScaleArithmetic<true> : RoundedArithmetic<8, true> {
  using Base = RoundedArithmetic<8, true>;
  static constexpr bool kLeavesScale = true; ///< To the caller, after the last chunk.

  struct Inputs : Base::Inputs {
    int32_t start; ///< Of a block's dot product: minus the center times the sum of the codes.
  };

  static HWY_INLINE void prepare(const float *values, int64_t blocks, Inputs *inputs) {
    Base::prepare(values, blocks, inputs);
    for (Inputs &block : std::span(inputs, blocks))
      block.start = -kByteCenter * std::accumulate(block.codes, block.codes + kBlockCodes, 0);
  }

  template <int kRows, int kVectors, typename Levels, typename Terms>
  static HWY_INLINE void accumulate(const Levels &levels, const Terms & /*termsOf*/,
                                    const Inputs *inputs, Floats (&sums)[kRows][kVectors]) {
    Words dots[kRows][kVectors];
    forEachSum<kRows, kVectors>([&](int row, int vector) HWY_ATTR {
      dots[row][vector] = splatWord(inputs[row * kChunkBlocks].start);
    });
    HWY_UNROLL(8)
    for (int word = 0; word < kWordCount; ++word)
      forEachSum<kRows, kVectors>([&](int row, int vector) HWY_ATTR {
        dots[row][vector] = addByteDots(dots[row][vector], levels(vector, word),
                                        inputWord(inputs[row * kChunkBlocks], word));
      });
    forEachSum<kRows, kVectors>([&](int row, int vector) HWY_ATTR {
      sums[row][vector] = hn::MulAdd(hn::ConvertTo(kFloats, dots[row][vector]),
                                     splat(inputs[row * kChunkBlocks].scale), sums[row][vector]);
    });
  }
};

/// Without VNNI, inputs have 16 bits. That is enough for a chunk to share a scale, so its sums stay
/// integers. They may wrap on the way, as the result fits 32 bits.
///
/// The multiplier is then what a core is short of. Winograd's inner product halves its work:
/// w0 x0 + w1 x1 = (w0 + x1) (w1 + x0) - w0 w1 - x0 x1, and the last two are summed once for each
/// column and each row.
template <>
struct RowScaleArithmetic<false> : RoundedArithmetic<8, false> {
  using Base = RoundedArithmetic<8, false>;
  /// Leaves room to add a level in 16 bits.
  static constexpr int32_t kLimit = INT16_MAX - UINT8_MAX;
  static_assert(kChunkBlocks * kBlockCodes * kByteCenter * kLimit <= INT32_MAX);

  /// An excess is what a sum gains beyond the wanted products. A chunk's first block has it all.
  struct Inputs : Base::Inputs {
    int32_t lessExcess;
  };
  struct Weights : Base::Weights {
    Words lessExcess[kTileVectors];
  };

  static HWY_INLINE void prepare(const float *values, int64_t blocks, Inputs *inputs) {
    const float peak = peakOf(values, blocks * kBlockCodes);
    Words excess = hn::Zero(kWords);
    for (int64_t block = 0; block < blocks; ++block) {
      round(values + block * kBlockCodes, peak, kLimit, inputs[block]);
      for (int at = 0; at < kBlockCodes; at += 2 * kLanes) {
        const Words words = loadWords(reinterpret_cast<const uint8_t *>(inputs[block].codes + at));
        const Words partners = hn::OddEven(hn::Zero(kWords), hn::DupOdd(words));
        excess = hn::Add(excess,
                         dotShorts(words, addShorts(partners, splatWord(kByteCenter * 0x10001))));
      }
    }
    inputs->lessExcess = hn::GetLane(hn::Neg(hn::SumOfLanes(kWords, excess)));
  }

  template <DataType kElement>
  static HWY_INLINE void unpack(StripReader<kElement> &reader, int strip, Weights &weights) {
    Base::unpack(reader, strip, weights);
    for (int vector = strip * kStripVectors; vector < (strip + 1) * kStripVectors; ++vector) {
      Words excess = hn::Zero(kWords);
      HWY_UNROLL(8)
      for (int word = 0; word < kWordCount; word += 2)
        excess = hn::Add(excess,
                         dotShorts(weights.words[word][vector], weights.words[word + 1][vector]));
      weights.lessExcess[vector] = hn::Neg(excess);
    }
  }

  /// Once the whole chunk is unpacked.
  static HWY_INLINE void gatherExcess(Weights *chunk, int64_t blocks) {
    for (int64_t block = 1; block < blocks; ++block)
      for (int vector = 0; vector < kTileVectors; ++vector)
        chunk->lessExcess[vector] =
            hn::Add(chunk->lessExcess[vector], chunk[block].lessExcess[vector]);
  }

  template <int kRows>
  static HWY_INLINE void multiply(const Weights *chunk, int64_t blocks, const Inputs *inputs,
                                  Floats (&sums)[kRows][kTileVectors], WindowFetch &fetch) {
    Words dots[kRows][kTileVectors];
    forEachSum<kRows>([&](int row, int vector) HWY_ATTR {
      dots[row][vector] =
          hn::Add(chunk->lessExcess[vector], splatWord(inputs[row * kChunkBlocks].lessExcess));
    });
    HWY_UNROLL(1)
    for (int64_t block = 0; block < blocks; ++block) {
      fetch.advance();
      HWY_UNROLL(8)
      for (int word = 0; word < kWordCount; word += 2)
        forEachSum<kRows>([&](int row, int vector) HWY_ATTR {
          const Inputs &input = inputs[row * kChunkBlocks + block];
          const Words x0 = inputWord(input, word), x1 = inputWord(input, word + 1);
          const Words w0 = chunk[block].words[word][vector];
          const Words w1 = chunk[block].words[word + 1][vector];
          Words &dot = dots[row][vector];
          dot = pinned(hn::Add(dot, dotShorts(addShorts(w0, x1), addShorts(w1, x0))));
        });
    }
    forEachSum<kRows>([&](int row, int vector) HWY_ATTR {
      const Floats scale = chunk->terms[vector / kStripVectors][0].scale[vector % kStripVectors];
      sums[row][vector] =
          hn::MulAdd(hn::ConvertTo(kFloats, dots[row][vector]),
                     hn::Mul(scale, splat(inputs[row * kChunkBlocks].scale)), sums[row][vector]);
    });
  }
};

} // namespace llmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
