// The kinds of arithmetic on a strip: on inputs rounded to integers, and on exact ones. Each says
// how a block of inputs and a block of weights lie, and how a tile of rows meets a chunk of them.
#if defined(LLMC_CPU_ENCODED_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LLMC_CPU_ENCODED_TILES_INL_H
#undef LLMC_CPU_ENCODED_TILES_INL_H
#else
#define LLMC_CPU_ENCODED_TILES_INL_H
#endif

#include "kernels/cpu/Prefetch.h"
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

  static HWY_INLINE void prepare(const float *values, int64_t blocks, Inputs *inputs) {
    for (int64_t block = 0; block < blocks; ++block, values += kBlockCodes)
      round(values, peakOf(values, kBlockCodes), std::numeric_limits<Code>::max(), inputs[block]);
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
  static HWY_INLINE void unpack(StripReader<kElement> &reader, Weights &weights) {
    const uint8_t *codes = reader.next(weights.terms);
    HWY_UNROLL(4)
    for (int vector = 0; vector < kStripVectors; ++vector) {
      HWY_UNROLL(16)
      for (int word = 0; word < kWordCount; ++word)
        weights.words[word][vector] = wordOf<kElement>(codes, vector, word);
    }
  }

  static HWY_INLINE Words inputWord(const Inputs &inputs, int word) {
    int32_t bits;
    std::memcpy(&bits, inputs.codes + word * (kIsWide ? 2 : 4), sizeof bits);
    return splatWord(bits);
  }

  /// `levels(vector, word)` gives the weights. `termsOf(run)` is asked once a run's products are
  /// summed, as there are no registers for the terms before that.
  template <int kRows, typename Levels, typename Terms>
  static HWY_INLINE void accumulate(const Levels &levels, const Terms &termsOf,
                                    const std::derived_from<Inputs> auto *inputs,
                                    Floats (&sums)[kRows][kStripVectors]) {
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
          const Words input = inputWord(inputs[row * kChunkBlocks], word);
          Words &dot = dots[row][vector];
          if constexpr (kIsFused)
            dot = kIsWide ? addShortDots(dot, levels(vector, word), input)
                          : addByteDots(dot, levels(vector, word), input);
          else
            addUnfusedDots<kIsWide>(dot, pairs[row][vector], levels(vector, word), input,
                                    (step + 1) % kSafeWords == 0);
        });
      }
      const RunTerms &terms = termsOf(run);
      forEach<kRows>([&](int row, int vector) HWY_ATTR {
        const Inputs &block = inputs[row * kChunkBlocks];
        const Floats dot = hn::Mul(hn::ConvertTo(kFloats, dots[row][vector]), splat(block.scale));
        Floats &sum = sums[row][vector];
        sum = hn::MulAdd(dot, terms.scale[vector],
                         hn::MulAdd(terms.bias[vector], splat(block.sums[run]), sum));
      });
    }
  }

  template <int kRows>
  static HWY_INLINE void multiply(const Weights *chunk, int64_t blocks, const Inputs *inputs,
                                  Floats (&sums)[kRows][kStripVectors], WindowFetch &fetch) {
    HWY_UNROLL(1)
    for (const Weights *end = chunk + blocks; chunk < end; ++chunk, ++inputs) {
      fetch.advance();
      accumulate([&](int vector, int word) HWY_ATTR { return chunk->words[word][vector]; },
                 [&](int run) -> const RunTerms & { return chunk->terms[run]; }, inputs, sums);
    }
  }

  template <int kRows, typename Body>
  static HWY_INLINE void forEach(const Body &body) {
    HWY_UNROLL(16)
    for (int index = 0; index < kRows * kStripVectors; ++index) [[clang::always_inline]]
      body(index / kStripVectors, index % kStripVectors);
  }
};

/// For 8-bit levels with one scale for a whole column. A chunk of inputs shares a scale too, so its
/// sums stay integers. They may wrap on the way, as the result fits 32 bits.
///
/// Without VNNI, the multiplier is what a core is short of. Winograd's inner product halves its
/// work: w0 x0 + w1 x1 = (w0 + x1) (w1 + x0) - w0 w1 - x0 x1, and the last two are summed once for
/// each column and each row.
template <bool kIsFused>
struct ChunkArithmetic : RoundedArithmetic<8, kIsFused> {
  using Base = RoundedArithmetic<8, kIsFused>;
  static constexpr int32_t kCenter = Encoding{DataType::I8}.center();
  /// Leaves room to add a level in 16 bits.
  static constexpr int32_t kLimit = INT16_MAX - UINT8_MAX;
  static_assert(kChunkBlocks * kBlockCodes * kCenter * kLimit <= INT32_MAX);

  /// An excess is what a sum gains beyond the wanted products. A row's first block has its chunk's.
  struct Inputs : Base::Inputs {
    uint32_t excess;
  };
  struct Weights : Base::Weights {
    Words excess[kStripVectors];
  };

  static HWY_INLINE void prepare(const float *values, int64_t blocks, Inputs *inputs) {
    const float peak = Base::peakOf(values, blocks * kBlockCodes);
    Words excess = hn::Zero(kWords);
    for (int64_t block = 0; block < blocks; ++block) {
      Base::round(values + block * kBlockCodes, peak, kLimit, inputs[block]);
      for (int at = 0; at < kBlockCodes; at += 2 * kLanes) {
        const Words words = loadWords(reinterpret_cast<const uint8_t *>(inputs[block].codes + at));
        const Words centers = splatWord(kCenter * 0x10001);
        if constexpr (kIsFused) {
          excess = addShortDots(excess, words, centers);
        } else {
          const Words partners = hn::OddEven(hn::Zero(kWords), hn::DupOdd(words));
          excess = hn::Add(excess, dotShorts(words, addShorts(partners, centers)));
        }
      }
    }
    inputs->excess = hn::GetLane(hn::SumOfLanes(kWords, excess));
  }

  template <DataType kElement>
  static HWY_INLINE void unpack(StripReader<kElement> &reader, Weights &weights) {
    Base::unpack(reader, weights);
    if constexpr (!kIsFused)
      for (int vector = 0; vector < kStripVectors; ++vector) {
        Words excess = hn::Zero(kWords);
        HWY_UNROLL(8)
        for (int word = 0; word < Base::kWordCount; word += 2)
          excess = hn::Add(excess,
                           dotShorts(weights.words[word][vector], weights.words[word + 1][vector]));
        weights.excess[vector] = excess;
      }
  }

  template <int kRows>
  static HWY_INLINE void multiply(const Weights *chunk, int64_t blocks, const Inputs *inputs,
                                  Floats (&sums)[kRows][kStripVectors], WindowFetch &fetch) {
    Words dots[kRows][kStripVectors];
    Base::template forEach<kRows>([&](int row, int vector) HWY_ATTR {
      dots[row][vector] = splatWord(-inputs[row * kChunkBlocks].excess);
    });
    HWY_UNROLL(1)
    for (int64_t block = 0; block < blocks; ++block) {
      fetch.advance();
      HWY_UNROLL(8)
      for (int word = 0; word < Base::kWordCount; word += 2)
        Base::template forEach<kRows>([&](int row, int vector) HWY_ATTR {
          const Inputs &input = inputs[row * kChunkBlocks + block];
          const Words x0 = Base::inputWord(input, word), x1 = Base::inputWord(input, word + 1);
          const Words w0 = chunk[block].words[word][vector];
          const Words w1 = chunk[block].words[word + 1][vector];
          Words &dot = dots[row][vector];
          if constexpr (kIsFused)
            dot = addShortDots(addShortDots(dot, w0, x0), w1, x1);
          else
            dot = pinned(hn::Add(dot, dotShorts(addShorts(w0, x1), addShorts(w1, x0))));
        });
    }
    for (int vector = 0; vector < kStripVectors; ++vector) {
      Words excess = hn::Zero(kWords);
      for (int64_t block = 0; !kIsFused && block < blocks; ++block)
        excess = hn::Add(excess, chunk[block].excess[vector]);
      for (int row = 0; row < kRows; ++row)
        sums[row][vector] = hn::MulAdd(
            hn::ConvertTo(kFloats, hn::Sub(dots[row][vector], excess)),
            hn::Mul(chunk->terms[0].scale[vector], splat(inputs[row * kChunkBlocks].scale)),
            sums[row][vector]);
    }
  }
};

struct ExactArithmetic {
  struct Inputs {
    float values[kBlockCodes];
  };
  struct Weights {
    Floats values[kBlockCodes][kStripVectors];
  };

  static HWY_INLINE void prepare(const float *values, int64_t blocks, Inputs *inputs) {
    std::memcpy(inputs, values, blocks * sizeof(Inputs));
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

  template <int kRows>
  static HWY_INLINE void multiply(const Weights *chunk, int64_t blocks, const Inputs *inputs,
                                  Floats (&sums)[kRows][kStripVectors], WindowFetch &fetch) {
    HWY_UNROLL(1)
    for (int64_t block = 0; block < blocks; ++block) {
      fetch.advance();
      accumulate(chunk[block], inputs + block, sums);
    }
  }

  /// A block is summed by itself, so that one need not wait for the last.
  template <int kRows>
  static HWY_INLINE void accumulate(const Weights &weights, const Inputs *inputs,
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
