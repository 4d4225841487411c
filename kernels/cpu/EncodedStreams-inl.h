// One rounded row against several distant strips at once. A Zen 3 core reads three such streams a
// tenth faster than one, and they need fetching only just ahead, into the first-level cache.
#if defined(LLMC_CPU_ENCODED_STREAMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LLMC_CPU_ENCODED_STREAMS_INL_H
#undef LLMC_CPU_ENCODED_STREAMS_INL_H
#else
#define LLMC_CPU_ENCODED_STREAMS_INL_H
#endif

#include "kernels/cpu/EncodedTiles-inl.h"
#include "kernels/cpu/Multiplication.h"

HWY_BEFORE_NAMESPACE();
namespace llmc::cpu::HWY_NAMESPACE {

template <DataType kElement, typename Arithmetic>
class EncodedStreams {
  static_assert(!requires { Arithmetic::kLeavesScale; }, "nothing here would apply it");

public:
  /// `sums` has room for [kMostStreams, kBlockColumns].
  HWY_INLINE EncodedStreams(const Multiplication &work, const StripLayout &layout,
                            const Arithmetic::Inputs *inputs, float *sums)
      : work_(work), layout_(layout), inputs_(inputs), sums_(sums) {}

  /// Finishes `block`, which has one row.
  HWY_NOINLINE void multiply(const Block &block) const {
    const int64_t strips = ceilDiv(block.columns, kStripRows);
    const int64_t share = strips / kMostStreams * kStripRows;
    if (share > 0)
      multiplyShares<kMostStreams>(block, block.firstColumn, share);
    withConstant<kMostStreams - 1>(strips % kMostStreams, [&](auto streams) {
      multiplyShares<streams()>(block, block.firstColumn + kMostStreams * share, kStripRows);
    });
  }

private:
  static constexpr int kMostStreams = 3;
  static constexpr int64_t kLeadBytes = 1024;

  /// Each stream has `share` columns, and the first begins at column `first`.
  template <int kStreams>
  HWY_INLINE void multiplyShares(const Block &block, int64_t first, int64_t share) const {
    const auto *strip =
        static_cast<const uint8_t *>(work_.weight) + first / kStripRows * layout_.bytes;
    const int64_t apart = share / kStripRows * layout_.bytes;
    // Later strips have their scales fetched during the strip before.
    for (int64_t at = 0; at < layout_.codesAt + kLeadBytes; at += kCacheLine)
      for (int stream = 0; stream < kStreams; ++stream)
        __builtin_prefetch(strip + stream * apart + at);
    for (int64_t done = 0; done < share; done += kBlockColumns) {
      const int64_t count = std::min(kBlockColumns, share - done);
      for (int64_t at = 0; at < count; at += kStripRows, strip += layout_.bytes)
        if (work_.grouping.subColumns > 0)
          multiplyStrips<kStreams, true>(strip, apart, sums_ + at);
        else
          multiplyStrips<kStreams, false>(strip, apart, sums_ + at);
      for (int stream = 0; stream < kStreams; ++stream) {
        const int64_t column = first + stream * share + done;
        work_.finish(block.firstRow, column,
                     std::min(count, block.firstColumn + block.columns - column),
                     sums_ + stream * kBlockColumns);
      }
    }
  }

  /// A branch among the streams would spill their sums, so kHasSubScales is a constant.
  template <int kStreams, bool kHasSubScales>
  HWY_NOINLINE void multiplyStrips(const uint8_t *strip, int64_t apart, float *results) const {
    const int64_t blocks = work_.sizeK / kBlockCodes, pace = ceilDiv(layout_.bytes, blocks);
    StripReader<kElement, kStreams> reader(work_.grouping, layout_, strip, 0, apart);
    Floats sums[kStreams][1][kStripVectors];
    for (auto &stream : sums)
      std::fill_n(stream[0], kStripVectors, splat(0));
    const uint8_t *ahead = strip + layout_.codesAt + kLeadBytes;
    for (const auto *input = inputs_, *end = input + blocks; input < end; ++input, ahead += pace) {
      const uint8_t *codes = reader.advance();
      HWY_UNROLL(4)
      for (int stream = 0; stream < kStreams; ++stream, codes += apart) {
        // A block has a line for each bit of a code, and its share of the scales.
        HWY_UNROLL(16)
        for (int line = 0; line <= bitsOf(kElement); ++line)
          __builtin_prefetch(ahead + stream * apart + line * kCacheLine);
        RunTerms terms[Arithmetic::kRuns];
        const auto termsOf = [&](int run) HWY_ATTR {
          if (run == 0)
            reader.readTerms(stream, kHasSubScales, terms);
          return &terms;
        };
        Arithmetic::accumulate(
            [&](int vector, int word)
                HWY_ATTR { return Arithmetic::template wordOf<kElement>(codes, vector, word); },
            termsOf, input, sums[stream]);
      }
    }
    for (int stream = 0; stream < kStreams; ++stream)
      for (int vector = 0; vector < kStripVectors; ++vector)
        store(sums[stream][0][vector], results + stream * kBlockColumns + vector * kLanes);
  }

  const Multiplication &work_;
  const StripLayout &layout_;
  const Arithmetic::Inputs *inputs_;
  float *sums_;
};

} // namespace llmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
