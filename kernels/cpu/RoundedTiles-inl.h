// The arithmetic on inputs that are rounded to integers, which the portable code does without.
#if defined(LLMC_CPU_ROUNDED_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LLMC_CPU_ROUNDED_TILES_INL_H
#undef LLMC_CPU_ROUNDED_TILES_INL_H
#else
#define LLMC_CPU_ROUNDED_TILES_INL_H
#endif

#include "kernels/cpu/EncodedTiles-inl.h"

#include <bit>
#include <span>

#if HWY_TARGET <= HWY_AVX2
HWY_BEFORE_NAMESPACE();
namespace llmc::cpu::HWY_NAMESPACE {

/// For levels of kLevelBits bits. Inputs have 8 bits. Without VNNI, products of bytes are summed in
/// 16 bits, which those of 8-bit levels would overflow. Their inputs have 16, which is no slower.
template <int kLevelBits, bool kWithVnni>
struct RoundedArithmetic {
  static constexpr bool kHasVnni = kWithVnni, kIsWide = kLevelBits == 8 && !kHasVnni;
  using Code = std::conditional_t<kIsWide, int16_t, int8_t>;
  static constexpr int kRuns = runsInBlock(kLevelBits), kWordCount = kBlockCodes * sizeof(Code) / 4;

  struct Inputs {
    Code codes[kBlockCodes]; ///< If wide, each four are in the order 0, 2, 1, 3.
    float scale, sums[kRuns];
  };
  struct Weights {
    Words words[kWordCount][kTileVectors];
    RunTerms terms[kTileStrips][kRuns];
  };

  static HWY_INLINE void prepare(const float *values, int64_t blocks,
                                 std::derived_from<Inputs> auto *inputs,
                                 float limit = std::numeric_limits<Code>::max()) {
    // In one loop, a block's chain of dependent steps would be too long to overlap with the next.
    float peaks[kChunkBlocks];
    for (int64_t block = 0; block < blocks; ++block)
      peaks[block] = peakOf(values + block * kBlockCodes, kBlockCodes);
    for (int64_t block = 0; block < blocks; ++block)
      round(values + block * kBlockCodes, peaks[block], limit, inputs[block]);
  }

  /// Among bits, a NaN is the largest. It spoils the scale, and so the results.
  static HWY_INLINE float peakOf(const float *values, int64_t count) {
    Words peaks = hn::Zero(kWords);
    for (int64_t first = 0; first < count; first += kLanes)
      peaks = hn::Max(peaks, hn::BitCast(kWords, hn::Abs(load(values + first))));
    return std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kWords, peaks)));
  }

  /// `peak` becomes the code `limit`.
  static HWY_INLINE void round(const float *values, float peak, float limit, Inputs &inputs) {
    const Floats inverse = splat(peak > 0x1p-100F ? limit / peak : 0);
    inputs.scale = peak / limit;
    static constexpr int32_t kOrder[] = {0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15};
    const hn::Rebind<Code, decltype(kWords)> narrow;
    for (int run = 0; run < kRuns; ++run) {
      Floats sum = splat(0);
      for (int64_t first = run * kBlockCodes / kRuns; first < (run + 1) * kBlockCodes / kRuns;
           first += kLanes) {
        Floats scaled = hn::Mul(load(values + first), inverse);
        if constexpr (kIsWide)
          scaled = hn::TableLookupLanes(scaled, hn::SetTableIndices(kFloats, kOrder));
        const Words codes = hn::NearestInt(scaled);
        hn::StoreU(hn::DemoteTo(narrow, codes), narrow, inputs.codes + first);
        sum = hn::Add(sum, hn::ConvertTo(kFloats, codes));
      }
      inputs.sums[run] = sumOf(sum) * inputs.scale;
    }
  }

  template <DataType kElement>
  static HWY_INLINE Words wordOf(const uint8_t *codes, int vector, int word) {
    if constexpr (kIsWide)
      return bitsAt(quadOf<kElement>(codes, vector, word / 2), word % 2 * 8, 0x00ff00ff);
    return quadOf<kElement>(codes, vector, word);
  }

  template <DataType kElement>
  static HWY_INLINE void unpack(StripReader<kElement> &reader, int strip, Weights &weights) {
    const uint8_t *codes = reader.next(weights.terms[strip]);
    HWY_UNROLL(4)
    for (int vector = 0; vector < kStripVectors; ++vector) {
      HWY_UNROLL(16)
      for (int word = 0; word < kWordCount; ++word)
        weights.words[word][strip * kStripVectors + vector] = wordOf<kElement>(codes, vector, word);
    }
  }

  static HWY_INLINE Words inputWord(const Inputs &inputs, int word) {
    int32_t bits;
    std::memcpy(&bits, inputs.codes + word * (kIsWide ? 2 : 4), sizeof bits);
    return splatWord(bits);
  }

  /// `levels(vector, word)` gives the weights. `termsOf(run)` gives [strips, kRuns]. It is asked
  /// once a run's products are summed, as there are no registers for the terms before that.
  template <int kRows, int kVectors, typename Levels, typename Terms>
  static HWY_INLINE void accumulate(const Levels &levels, const Terms &termsOf,
                                    const std::derived_from<Inputs> auto *inputs,
                                    Floats (&sums)[kRows][kVectors]) {
    constexpr int kRunWords = kWordCount / kRuns, kSafeWords = std::max(128 >> kLevelBits, 1);
    HWY_UNROLL(2)
    for (int run = 0; run < kRuns; ++run) {
      Words dots[kRows][kVectors], pairs[kRows][kVectors];
      forEachSum<kRows, kVectors>([&](int row, int vector) HWY_ATTR {
        dots[row][vector] = pairs[row][vector] = hn::Zero(kWords);
      });
      HWY_UNROLL(16)
      for (int step = 0; step < kRunWords; ++step) {
        const int word = run * kRunWords + step;
        forEachSum<kRows, kVectors>([&](int row, int vector) HWY_ATTR {
          const Words input = inputWord(inputs[row * kChunkBlocks], word);
          Words &dot = dots[row][vector];
          if constexpr (kHasVnni)
            dot = addByteDots(dot, levels(vector, word), input);
          else
            addDotsWithoutVnni<kIsWide>(dot, pairs[row][vector], levels(vector, word), input,
                                        (step + 1) % kSafeWords == 0);
        });
      }
      addScaled(dots, termsOf(run), run, inputs, sums);
    }
  }

  template <int kRows, int kVectors>
  static HWY_INLINE void
  addScaled(const Words (&dots)[kRows][kVectors], const RunTerms (*terms)[kRuns], int run,
            const std::derived_from<Inputs> auto *inputs, Floats (&sums)[kRows][kVectors]) {
    forEachSum<kRows, kVectors>([&](int row, int vector) HWY_ATTR {
      const Inputs &block = inputs[row * kChunkBlocks];
      const auto &[scale, bias] = terms[vector / kStripVectors][run];
      const Floats dot = hn::Mul(hn::ConvertTo(kFloats, dots[row][vector]), splat(block.scale));
      Floats &sum = sums[row][vector];
      sum = hn::MulAdd(dot, scale[vector % kStripVectors],
                       hn::MulAdd(bias[vector % kStripVectors], splat(block.sums[run]), sum));
    });
  }
};

/// For levels of up to 5 bits, with VNNI, on a core that has adders to spare.
/// Winograd's inner product trades half of the multiplications for additions:
/// w0 x0 + w1 x1 = (w0 + x1) (w1 + x0) - w0 w1 - x0 x1. The last two are a sum's *excess*, which is
/// found once for each column and each row.
template <int kLevelBits>
struct WinogradArithmetic : RoundedArithmetic<kLevelBits, true> {
  using Base = RoundedArithmetic<kLevelBits, true>;
  /// Leaves room to add a level in a byte. w0 is raised by kLimit, so that the first factor is an
  /// unsigned byte, and w1 is lowered by kCenter, so that the second is a signed one.
  static constexpr int kCenter = 1 << (kLevelBits - 1), kLimit = 128 - kCenter;

  struct Inputs : Base::Inputs {
    int32_t lessExcess;
  };
  struct Weights : Base::Weights {
    Words lessExcess[kTileVectors];
  };

  static HWY_INLINE void prepare(const float *values, int64_t blocks, Inputs *inputs) {
    Base::prepare(values, blocks, inputs, kLimit);
    for (Inputs &block : std::span(inputs, blocks)) {
      int32_t excess = 0;
      for (int at = 0; at < kBlockCodes / 2; ++at) {
        const int32_t x0 = block.codes[at], x1 = block.codes[at + kBlockCodes / 2];
        excess += (x1 + kLimit) * x0 - kCenter * x1;
      }
      block.lessExcess = -excess;
    }
  }

  template <DataType kElement>
  static HWY_INLINE void unpack(StripReader<kElement> &reader, int strip, Weights &weights) {
    Base::unpack(reader, strip, weights);
    for (int vector = strip * kStripVectors; vector < (strip + 1) * kStripVectors; ++vector) {
      Words excess = hn::Zero(kWords);
      HWY_UNROLL(4)
      for (int word = 0; word < kHalf; ++word) {
        Words &w0 = weights.words[word][vector], &w1 = weights.words[word + kHalf][vector];
        w0 = addBytes(w0, splatByte(kLimit));
        w1 = addBytes(w1, splatByte(-kCenter));
        excess = addByteDots(excess, w0, w1);
      }
      weights.lessExcess[vector] = hn::Neg(excess);
    }
  }

  template <int kRows>
  static HWY_INLINE void multiply(const Weights *chunk, int64_t blocks, const Inputs *inputs,
                                  Floats (&sums)[kRows][kTileVectors], WindowFetch &fetch) {
    HWY_UNROLL(1)
    for (const Weights *end = chunk + blocks; chunk < end; ++chunk, ++inputs) {
      fetch.advance();
      Words dots[kRows][kTileVectors];
      forEachSum<kRows>([&](int row, int vector) HWY_ATTR {
        dots[row][vector] =
            hn::Add(chunk->lessExcess[vector], splatWord(inputs[row * kChunkBlocks].lessExcess));
      });
      HWY_UNROLL(4)
      for (int word = 0; word < kHalf; ++word)
        forEachSum<kRows>([&](int row, int vector) HWY_ATTR {
          const Inputs &input = inputs[row * kChunkBlocks];
          const Words x0 = Base::inputWord(input, word), x1 = Base::inputWord(input, word + kHalf);
          const Words w0 = chunk->words[word][vector], w1 = chunk->words[word + kHalf][vector];
          dots[row][vector] = addByteDots(dots[row][vector], addBytes(w0, x1), addBytes(w1, x0));
        });
      Base::addScaled(dots, chunk->terms, 0, inputs, sums);
    }
  }

private:
  /// A column's partner is half a block on.
  static constexpr int kHalf = Base::kWordCount / 2;
};

} // namespace llmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
