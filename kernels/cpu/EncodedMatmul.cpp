// Matmuls on a weight in strips. A thread prepares the rows of its task in its own workspace. A few
// rows then meet the codes in registers, and more meet an unpacked chunk of a strip.
#include "kernels/cpu/InstructionSet.h"
#include "kernels/cpu/Multiplication.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/EncodedMatmul.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/EncodedStreams-inl.h"
#include "kernels/cpu/RowScaleTiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace llmc::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kMaxRows = 256, kMostRowsInOrder = 16;
constexpr int kMostRowsInPass = 4;

// In the workspace lie a block's sums, an unpacked chunk, and the inputs as [chunks, rows,
// kChunkBlocks]. A normalised row waits at its end.
constexpr int64_t kChunkAt = kMaxRows * kBlockColumns;
constexpr int64_t kInputsAt = kChunkAt + kChunkBlocks * kBlockCodes * kTileVectors * kLanes;

#if HWY_TARGET <= HWY_AVX2
/// Calls `body` with the arithmetic for rounded inputs.
template <DataType kElement, bool kWithVnni, typename Body>
HWY_INLINE void withRounding(const Multiplication &work, const Body &body) {
  constexpr int kLevelBits = kElement == DataType::F4 ? 5 : bitsOf(kElement);
  if constexpr (kElement == DataType::I8)
    if (work.grouping.columns == work.sizeK && !work.grouping.offsets &&
        work.grouping.subColumns == 0)
      return body(RowScaleArithmetic<kWithVnni>());
  if constexpr (kWithVnni && kLevelBits <= 5 && kHas32Registers)
    if (currentInstructionSet().isTunedForZen)
      return body(WinogradArithmetic<kLevelBits>());
  body(RoundedArithmetic<kLevelBits, kWithVnni>());
}
#endif

/// Calls `body` with the weight's element, as a std::integral_constant, and its arithmetic.
template <typename Body>
HWY_INLINE void withArithmetic(const Multiplication &work, const Body &body) {
  const auto withElement = [&]<DataType kElement>() HWY_ATTR {
    const auto run = [&](auto arithmetic) HWY_ATTR {
      body(std::integral_constant<DataType, kElement>(), arithmetic);
    };
#if HWY_TARGET <= HWY_AVX2
    if constexpr (kElement != DataType::F8)
      if (work.roundsInput)
        return currentInstructionSet().hasVnni && !work.needsWideInput
                   ? withRounding<kElement, true>(work, run)
                   : withRounding<kElement, false>(work, run);
#endif
    run(ExactArithmetic());
  };
  switch (work.weightType) {
  case DataType::I4:
    return withElement.template operator()<DataType::I4>();
  case DataType::I5:
    return withElement.template operator()<DataType::I5>();
  case DataType::I6:
    return withElement.template operator()<DataType::I6>();
  case DataType::I8:
    return withElement.template operator()<DataType::I8>();
  case DataType::F4:
    return withElement.template operator()<DataType::F4>();
  default:
    return withElement.template operator()<DataType::F8>();
  }
}

template <typename Arithmetic>
HWY_NOINLINE void prepareRow(const float *values, int64_t blocks, int64_t row, int64_t rows,
                             float *workspace) {
  auto *inputs = reinterpret_cast<Arithmetic::Inputs *>(workspace + kInputsAt);
  for (int64_t block = 0; block < blocks; block += kChunkBlocks)
    Arithmetic::prepare(values + block * kBlockCodes, std::min(kChunkBlocks, blocks - block),
                        inputs + block * rows + row * kChunkBlocks);
}

/// AVX2's arithmetic without VNNI reads memory as suits a Zen 3.
template <typename Arithmetic>
constexpr bool kPrefersStreams = !kHas32Registers && requires { requires !Arithmetic::kHasVnni; };

/// Some of the prepared rows, as they meet a strip in registers.
struct Pass {
  int64_t firstRow, preparedRows;
  int64_t fetchAt, fetchBytes; ///< What to fetch meanwhile, from the strip's codes on.
};

/// Writes `results`, whose rows are kBlockColumns apart.
template <DataType kElement, typename Arithmetic, int kRows>
HWY_NOINLINE void multiplyInRegisters(const Multiplication &work, const StripLayout &layout,
                                      const uint8_t *strip, const Pass &pass,
                                      const typename Arithmetic::Inputs *inputs, float *results) {
  const int64_t blocks = work.sizeK / kBlockCodes;
  // A block has a line for each bit of a code, and its share of the scales.
  using Fetch = std::conditional_t<kPrefersStreams<Arithmetic>, WindowFetch,
                                   RepeatedFetch<bitsOf(kElement) + 1>>;
  Fetch fetch(strip + layout.codesAt + pass.fetchAt, pass.fetchBytes, blocks);
  inputs += pass.firstRow * kChunkBlocks;
  results += pass.firstRow * kBlockColumns;
  StripReader<kElement> reader(work.grouping, layout, strip, 0);
  Floats sums[kRows][kStripVectors];
  for (auto &row : sums)
    std::fill_n(row, kStripVectors, splat(0));
  for (int64_t block = 0; block < blocks; ++block) {
    fetch.advance();
    RunTerms terms[Arithmetic::kRuns];
    const uint8_t *codes =
        strip + layout.codesAt + block * bitsOf(kElement) * StripLayout::kPlaneBytes;
    const auto termsOf = [&](int run) HWY_ATTR {
      if (run == 0)
        reader.next(terms);
      return &terms;
    };
    Arithmetic::accumulate(
        [&](int vector, int word)
            HWY_ATTR { return Arithmetic::template wordOf<kElement>(codes, vector, word); },
        termsOf, inputs + block / kChunkBlocks * (pass.preparedRows - 1) * kChunkBlocks + block,
        sums);
  }
  for (int row = 0; row < kRows; ++row)
    for (int vector = 0; vector < kStripVectors; ++vector)
      store(sums[row][vector], results + row * kBlockColumns + vector * kLanes);
}

/// The rows pass over each strip a few at a time. Several passes share the fetching of the next.
template <DataType kElement, typename Arithmetic>
HWY_INLINE void multiplyInPasses(const Multiplication &work, const StripLayout &layout,
                                 const uint8_t *strip, int64_t strips, int64_t rows,
                                 const typename Arithmetic::Inputs *inputs, float *results) {
  const int64_t passes = ceilDiv(rows, kMostRowsInPass), share = layout.bytes / passes;
  for (; strips > 0; --strips, strip += layout.bytes, results += kStripRows)
    for (Pass pass{0, rows, passes > 1 ? layout.bytes : 0, share}; pass.firstRow < rows;
         pass.fetchAt += share)
      withConstant<kMostRowsInPass>(std::min(ceilDiv(rows, passes), rows - pass.firstRow),
                                    [&](auto count) {
                                      multiplyInRegisters<kElement, Arithmetic, count()>(
                                          work, layout, strip, pass, inputs, results);
                                      pass.firstRow += count();
                                    });
}

/// `place` is the strip's among those of a tile.
template <DataType kElement, typename Arithmetic>
HWY_NOINLINE void unpackChunk(const Multiplication &work, const StripLayout &layout,
                              const uint8_t *strip, int64_t firstBlock, int64_t blocks, int place,
                              typename Arithmetic::Weights *chunk, WindowFetch &shared) {
  WindowFetch fetch = shared; // In registers.
  StripReader<kElement> reader(work.grouping, layout, strip, firstBlock);
  for (int64_t block = 0; block < blocks; ++block) {
    fetch.advance();
    Arithmetic::unpack(reader, place, chunk[block]);
  }
  shared = fetch;
}

/// An arithmetic with no method of its own for a chunk takes it block by block.
template <typename Arithmetic, int kRows>
HWY_INLINE void multiplyTile(const typename Arithmetic::Weights *chunk, int64_t blocks,
                             const typename Arithmetic::Inputs *inputs,
                             Floats (&sums)[kRows][kTileVectors], WindowFetch &fetch) {
  if constexpr (requires { Arithmetic::multiply(chunk, blocks, inputs, sums, fetch); }) {
    Arithmetic::multiply(chunk, blocks, inputs, sums, fetch);
  } else {
    HWY_UNROLL(1)
    for (const auto *end = chunk + blocks; chunk < end; ++chunk, ++inputs) {
      fetch.advance();
      Arithmetic::accumulate([&](int vector, int word)
                                 HWY_ATTR { return chunk->words[word][vector]; },
                             [&](int) { return chunk->terms; }, inputs, sums);
    }
  }
}

/// Adds to `results`, whose rows are kBlockColumns apart.
template <typename Arithmetic, int kRows = kEncodedTileRows>
HWY_NOINLINE void multiplyChunk(const typename Arithmetic::Weights *chunk, int64_t blocks,
                                const typename Arithmetic::Inputs *inputs, int64_t rows,
                                float *results, WindowFetch &shared) {
  WindowFetch fetch = shared; // In registers.
  for (; rows >= kRows;
       rows -= kRows, inputs += kRows * kChunkBlocks, results += kRows * kBlockColumns) {
    Floats sums[kRows][kTileVectors];
    forEachSum<kRows>([&](int row, int vector) HWY_ATTR {
      sums[row][vector] = load(results + row * kBlockColumns + vector * kLanes);
    });
    multiplyTile<Arithmetic>(chunk, blocks, inputs, sums, fetch);
    forEachSum<kRows>([&](int row, int vector) HWY_ATTR {
      store(sums[row][vector], results + row * kBlockColumns + vector * kLanes);
    });
  }
  shared = fetch;
  if constexpr (kRows > 1)
    if (rows > 0)
      multiplyChunk<Arithmetic, kRows / 2>(chunk, blocks, inputs, rows, results, shared);
}

/// Leaves the sums of `rows` rows and `strips` strips at the start of the workspace.
template <DataType kElement, typename Arithmetic>
HWY_NOINLINE void multiplyStrips(const Multiplication &work, const StripLayout &layout,
                                 const uint8_t *first, int64_t strips, int64_t rows,
                                 float *workspace) {
  const auto *inputs = reinterpret_cast<const Arithmetic::Inputs *>(workspace + kInputsAt);
  if constexpr (!std::is_same_v<Arithmetic, ExactArithmetic>)
    if (rows <= (Arithmetic::kHasVnni ? 3 : 1) * kMostRowsInPass)
      return multiplyInPasses<kElement, Arithmetic>(work, layout, first, strips, rows, inputs,
                                                    workspace);
  auto *chunk = reinterpret_cast<Arithmetic::Weights *>(workspace + kChunkAt);
  const int64_t blocks = work.sizeK / kBlockCodes;
  const int64_t tiles =
      rows / kEncodedTileRows + std::popcount(static_cast<uint64_t>(rows % kEncodedTileRows));
  // Few rows read the weights in order. Many take a chunk of their inputs to several strips.
  const int64_t together = rows <= kMostRowsInOrder ? kTileStrips : strips;
  std::fill_n(workspace, rows * kBlockColumns, 0.0F);
  for (int64_t lead = 0; lead < strips; lead += together) {
    const int64_t end = std::min(lead + together, strips), count = end - lead;
    WindowFetch fetch(first + (end - 1) * layout.bytes + layout.codesAt, count * layout.bytes,
                      blocks * (count + ceilDiv(count, kTileStrips) * tiles));
    for (int64_t block = 0; block < blocks; block += kChunkBlocks)
      for (int64_t strip = lead; strip < end; strip += kTileStrips) {
        const int64_t length = std::min(kChunkBlocks, blocks - block);
        // The last strip fills up its tile.
        for (int place = 0; place < kTileStrips; ++place)
          unpackChunk<kElement, Arithmetic>(work, layout,
                                            first + std::min(strip + place, end - 1) * layout.bytes,
                                            block, length, place, chunk, fetch);
        if constexpr (requires { Arithmetic::gatherExcess(chunk, length); })
          Arithmetic::gatherExcess(chunk, length);
        multiplyChunk<Arithmetic>(chunk, length, inputs + block * rows, rows,
                                  workspace + strip * kStripRows, fetch);
      }
  }
}

/// Multiplies those sums by the scales of a weight that has one for all of K.
[[maybe_unused]] HWY_NOINLINE void scaleStrips(const Multiplication &work,
                                               const StripLayout &layout, const uint8_t *first,
                                               int64_t strips, int64_t rows, float *sums) {
  for (int64_t strip = 0; strip < strips; ++strip, sums += kStripRows) {
    RunTerms terms[1];
    StripReader<DataType::I8>(work.grouping, layout, first + strip * layout.bytes, 0).next(terms);
    for (int64_t row = 0; row < rows; ++row)
      for (int vector = 0; vector < kStripVectors; ++vector) {
        float *at = sums + row * kBlockColumns + vector * kLanes;
        store(hn::Mul(load(at), terms->scale[vector]), at);
      }
  }
}

template <DataType kElement, typename Arithmetic>
HWY_INLINE void multiplyInBlocks(const Multiplication &work, const StripLayout &layout,
                                 const Block &block, float *workspace) {
  const int64_t end = block.firstColumn + block.columns;
  for (int64_t first = block.firstColumn; first < end; first += kBlockColumns) {
    const int64_t count = std::min(kBlockColumns, end - first), strips = ceilDiv(count, kStripRows);
    const uint8_t *strip =
        static_cast<const uint8_t *>(work.weight) + first / kStripRows * layout.bytes;
    multiplyStrips<kElement, Arithmetic>(work, layout, strip, strips, block.rows, workspace);
    if constexpr (requires { Arithmetic::kLeavesScale; })
      scaleStrips(work, layout, strip, strips, block.rows, workspace);
    for (int64_t row = 0; row < block.rows; ++row)
      work.finish(block.firstRow + row, first, count, workspace + row * kBlockColumns);
  }
}

} // namespace

int64_t mostEncodedRows(const Multiplication &work) {
  int64_t rowBytes = roundUp(work.sizeK / kBlockCodes, kChunkBlocks);
  withArithmetic(work, [&]<typename Arithmetic>(auto, Arithmetic) {
    rowBytes *= sizeof(typename Arithmetic::Inputs);
  });
  const int64_t room = (kWorkspaceFloats - kInputsAt - work.sizeK) * int64_t{sizeof(float)};
  return std::min(room / rowBytes, kMaxRows);
}

void prepareEncodedRows(const Multiplication &work, const NormArguments &norm, int64_t firstRow,
                        int64_t rows, float *workspace) {
  float *normalized = workspace + kWorkspaceFloats - work.sizeK;
  for (int64_t row = 0; row < rows; ++row) {
    const float *values = work.inputRow(firstRow + row);
    if (norm.kind != NormArguments::kNone) {
      cpu::normalizeRow(norm, values, normalized, work.sizeK);
      values = normalized;
    }
    withArithmetic(work, [&]<typename Arithmetic>(auto, Arithmetic) {
      prepareRow<Arithmetic>(values, work.sizeK / kBlockCodes, row, rows, workspace);
    });
  }
}

void multiplyEncoded(const Multiplication &work, const Block &block, float *workspace) {
  const StripLayout layout(work.encoding(), work.sizeK);
  withArithmetic(work, [&]<typename Arithmetic>(auto element, Arithmetic) {
    if constexpr (kPrefersStreams<Arithmetic>)
      if (block.rows == 1) {
        const auto *inputs = reinterpret_cast<const Arithmetic::Inputs *>(workspace + kInputsAt);
        return EncodedStreams<element(), Arithmetic>(work, layout, inputs, workspace)
            .multiply(block);
      }
    multiplyInBlocks<element(), Arithmetic>(work, layout, block, workspace);
  });
}

} // namespace llmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace llmc::cpu {

HWY_EXPORT(mostEncodedRows);
HWY_EXPORT(prepareEncodedRows);
HWY_EXPORT(multiplyEncoded);

int64_t mostEncodedRows(const Multiplication &work) {
  return HWY_DYNAMIC_DISPATCH(mostEncodedRows)(work);
}

void prepareEncodedRows(const Multiplication &work, const NormArguments &norm, int64_t firstRow,
                        int64_t rows, float *workspace) {
  HWY_DYNAMIC_DISPATCH(prepareEncodedRows)(work, norm, firstRow, rows, workspace);
}

void multiplyEncoded(const Multiplication &work, const Block &block, float *workspace) {
  HWY_DYNAMIC_DISPATCH(multiplyEncoded)(work, block, workspace);
}

} // namespace llmc::cpu
#endif
