// The two kinds of arithmetic on a strip: on inputs rounded to integers, and on exact ones.
// Each says how a block of inputs and a block of weights lie, and how a tile of rows meets them.
#if defined(LLMC_CPU_ENCODED_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LLMC_CPU_ENCODED_TILES_INL_H
#undef LLMC_CPU_ENCODED_TILES_INL_H
#else
#define LLMC_CPU_ENCODED_TILES_INL_H
#endif

#include "kernels/cpu/Strips-inl.h"

#include <bit>

HWY_BEFORE_NAMESPACE();
namespace llmc::cpu::HWY_NAMESPACE {

/// Blocks that are unpacked at once, to stay in the first-level cache. Rows of inputs lie this many
/// blocks apart.
inline constexpr int64_t kChunkBlocks = 16;
inline constexpr int kEncodedTileRows = kIsAlwaysFused ? 1 : kHas32Registers ? 8 : 4;

/// For levels of kLevelBits bits. Inputs have 8 bits. With 8-bit levels they have 16, as a product
/// of two such bytes could not be summed in 16 bits, and the wider one is no slower.
template <int kLevelBits, bool kIsFused>
struct RoundedArithmetic {
  static constexpr bool kIsWide = kLevelBits == 8;
  using Code = std::conditional_t<kIsWide, int16_t, int8_t>;
  static constexpr int kRuns = runsInBlock(kLevelBits), kWordCount = kBlockCodes * sizeof(Code) / 4;

  struct Inputs {
    Code codes[kBlockCodes]; ///< If wide, each four are in the order 0, 2, 1, 3.
    float scale, sums[kRuns];
  };
  struct Weights {
    Words words[kWordCount][kStripVectors];
    RunTerms terms[kRuns];
  };

  static HWY_INLINE void prepare(const float *values, Inputs &inputs) {
    constexpr float kLimit = std::numeric_limits<Code>::max();
    // Among bits, a NaN is the largest. It spoils the scale, and so the results.
    Words peaks = hn::Zero(kWords);
    for (int64_t first = 0; first < kBlockCodes; first += kLanes)
      peaks = hn::Max(peaks, hn::BitCast(kWords, hn::Abs(load(values + first))));
    const auto peak = std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kWords, peaks)));
    const Floats inverse = splat(peak > 0x1p-100F ? kLimit / peak : 0);
    inputs.scale = peak / kLimit;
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
  static HWY_INLINE void unpack(StripReader<kElement> &reader, Weights &weights) {
    const uint8_t *codes = reader.next(weights.terms);
    HWY_UNROLL(4)
    for (int vector = 0; vector < kStripVectors; ++vector) {
      HWY_UNROLL(16)
      for (int word = 0; word < kWordCount; ++word)
        weights.words[word][vector] = wordOf<kElement>(codes, vector, word);
    }
  }

  /// `levels(vector, word)` gives the weights.
  template <int kRows, typename Levels>
  static HWY_INLINE void accumulate(const Levels &levels, const RunTerms (&terms)[kRuns],
                                    const Inputs *inputs, Floats (&sums)[kRows][kStripVectors]) {
    constexpr int kRunWords = kWordCount / kRuns, kSafeWords = kIsWide ? 1 : 128 >> kLevelBits;
    HWY_UNROLL(2)
    for (int run = 0; run < kRuns; ++run) {
      Words dots[kRows][kStripVectors], pairs[kRows][kStripVectors];
      forEach<kRows>([&](int row, int vector)
                         HWY_ATTR { dots[row][vector] = pairs[row][vector] = hn::Zero(kWords); });
      HWY_UNROLL(16)
      for (int step = 0; step < kRunWords; ++step) {
        const int word = run * kRunWords + step;
        forEach<kRows>([&](int row, int vector) HWY_ATTR {
          int32_t bits;
          std::memcpy(&bits, inputs[row * kChunkBlocks].codes + word * (kIsWide ? 2 : 4),
                      sizeof bits);
          Words &dot = dots[row][vector];
          if constexpr (kIsFused)
            dot = kIsWide ? addShortDots(dot, levels(vector, word), splatWord(bits))
                          : addByteDots(dot, levels(vector, word), splatWord(bits));
          else
            addUnfusedDots<kIsWide>(dot, pairs[row][vector], levels(vector, word), splatWord(bits),
                                    (step + 1) % kSafeWords == 0);
        });
      }
      forEach<kRows>([&](int row, int vector) HWY_ATTR {
        const Inputs &block = inputs[row * kChunkBlocks];
        const Floats dot = hn::Mul(hn::ConvertTo(kFloats, dots[row][vector]), splat(block.scale));
        Floats &sum = sums[row][vector];
        sum = hn::MulAdd(dot, terms[run].scale[vector],
                         hn::MulAdd(terms[run].bias[vector], splat(block.sums[run]), sum));
      });
    }
  }

  template <int kRows>
  static HWY_INLINE void multiply(const Weights &weights, const Inputs *inputs,
                                  Floats (&sums)[kRows][kStripVectors]) {
    accumulate([&](int vector, int word) HWY_ATTR { return weights.words[word][vector]; },
               weights.terms, inputs, sums);
  }

  template <int kRows, typename Body>
  static HWY_INLINE void forEach(const Body &body) {
    HWY_UNROLL(16)
    for (int index = 0; index < kRows * kStripVectors; ++index) [[clang::always_inline]]
      body(index / kStripVectors, index % kStripVectors);
  }
};

struct ExactArithmetic {
  struct Inputs {
    float values[kBlockCodes];
  };
  struct Weights {
    Floats values[kBlockCodes][kStripVectors];
  };

  static HWY_INLINE void prepare(const float *values, Inputs &inputs) {
    std::copy_n(values, kBlockCodes, inputs.values);
  }

  template <DataType kElement>
  static HWY_INLINE void unpack(StripReader<kElement> &reader, Weights &weights) {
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
          weights.values[4 * quad + place][vector] =
              hn::MulAdd(levelOf<kElement>(levels, place), run.scale[vector], run.bias[vector]);
      }
  }

  /// A block is summed by itself, so that one need not wait for the last.
  template <int kRows>
  static HWY_INLINE void multiply(const Weights &weights, const Inputs *inputs,
                                  Floats (&sums)[kRows][kStripVectors]) {
    Floats own[kRows][kStripVectors];
    for (auto &row : own)
      std::fill_n(row, kStripVectors, splat(0));
    HWY_UNROLL(2)
    for (int column = 0; column < kBlockCodes; ++column) {
      HWY_UNROLL(8)
      for (int row = 0; row < kRows; ++row)
        for (int vector = 0; vector < kStripVectors; ++vector)
          own[row][vector] =
              hn::MulAdd(weights.values[column][vector],
                         splat(inputs[row * kChunkBlocks].values[column]), own[row][vector]);
    }
    HWY_UNROLL(8)
    for (int row = 0; row < kRows; ++row)
      for (int vector = 0; vector < kStripVectors; ++vector)
        sums[row][vector] = hn::Add(sums[row][vector], own[row][vector]);
  }
};

} // namespace llmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
