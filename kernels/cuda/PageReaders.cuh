// Two ways for a warp to attend to pages of the cache on behalf of kHeads query heads. Each has
//   loadQuery(query, heads)   of the kHeads, only the first `heads` exist;
//   fetch(page)               starts to load a page, and needs no query yet;
//   attend(exponentAt)        adds the page last fetched, by exponentAt(matmul, head, slot);
//   save(partials)            writes kHeads results.
// Slots that the token does not see may hold anything, and 0 * NaN is NaN. So a reader loads one
// that it does see in their place, and gives that no weight.
#pragma once

#include "kernels/cuda/CacheCodes.cuh"
#include "kernels/cuda/PartialAttention.cuh"
#include "kernels/cuda/TensorCore.cuh"

namespace llmc {

template <typename T>
struct Page {
  const T *keys, *values; ///< [kPageSize, headDim], or the start of a CodedPage.
  int first, last;        ///< The slots that the token sees.
};

/// What a lane holds of one key or value: `kCount` runs of 8 dimensions, as the cache has them.
template <AttentionShape kShape, int kCount, typename T, bool = kShape.hasCodes()>
struct HeldHead {
  Vector runs[kCount];

  /// Dimensions past the end repeat the last ones: they meet zeros in the query, or are dropped.
  LLMC_DEVICE void load(const T *slots, int slot, int firstDim, int step) {
    const T *head = slots + slot * kShape.headDim;
#pragma unroll
    for (int run = 0; run < kCount; ++run)
      runs[run] = streamVector(kShape.headDim % 64 == 0
                                   ? opaque(head + firstDim) + run * step
                                   : head + min(firstDim + run * step, kShape.headDim - 8));
  }
  LLMC_DEVICE Vector operator[](int run) const { return runs[run]; }
};

template <AttentionShape kShape, int kCount, typename T>
struct HeldHead<kShape, kCount, T, true> {
  CodeRun runs[kCount];
  float scale;

  LLMC_DEVICE void load(const T *slots, int slot, int firstDim, int step) {
    const CodedPage<kShape> page = {slots};
    scale = page.scaleOf(slot);
#pragma unroll
    for (int run = 0; run < kCount; ++run) {
      const int dim = firstDim + run * step;
      runs[run] = page.runAt(slot, kShape.headDim % 64 == 0 ? dim : min(dim, kShape.headDim - 8));
    }
  }
  LLMC_DEVICE Vector operator[](int run) const {
    return decodeRun<kShape.codes, T>(runs[run], scale);
  }
};

/// For 16-bit types, at most 8 heads, and a head size that is a multiple of 8. A whole page goes
/// straight to fragments. Scores are query * keys^T, with a quad for each head; results are
/// values^T * weights^T, which needs half the registers of its transpose.
template <AttentionShape kShape, int kHeads, typename T>
class TensorCorePageReader {
  static constexpr int kHeadDim = kShape.headDim;
  static constexpr int kChunks = ceilDiv(kHeadDim, 32); ///< What a quad loads of a key.
  static constexpr int kSpans = ceilDiv(kHeadDim, 64);  ///< What 8 lanes load of a value.
  static_assert(kPageSize == 16 && kHeads <= 8 && kHeadDim % 8 == 0);

public:
  LLMC_DEVICE void loadQuery(const T *query, int heads) {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const Vector dims = quadIndex() < heads && keyDim(chunk) < kHeadDim
                              ? loadVector(query + quadIndex() * kHeadDim + keyDim(chunk))
                              : Vector{};
      query_[chunk] = {dims.words[0], dims.words[2], dims.words[1], dims.words[3]};
    }
  }

  LLMC_DEVICE void fetch(const Page<T> &page) {
    first_ = page.first;
    last_ = page.last;
#pragma unroll
    for (int half = 0; half < 2; ++half)
      keys_[half].load(page.keys, clamp(half * 8 + quadIndex(), first_, last_), keyDim(0), 32);
#pragma unroll
    for (int index = 0; index < 4; ++index)
      values_[index].load(page.values, clamp(slotOf(index), first_, last_), valueDim(0), 64);
  }

  template <typename Exponent>
  LLMC_DEVICE void attend(Exponent exponentAt) {
    // Heads fill only half of A's rows. So the upper half holds the first four of a lane's eight
    // dimensions, the lower half holds the rest, and each meets its own part of the key.
    float upper[2][4] = {}, lower[2][4] = {};
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk)
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Vector key = keys_[half][chunk];
        multiplyAdd<T>(upper[half], query_[chunk], {key.words[0], key.words[1]});
        multiplyAdd<T>(lower[half], query_[chunk], {key.words[2], key.words[3]});
      }

    float exponents[4], highest = -infinity();
#pragma unroll
    for (int index = 0; index < 4; ++index) {
      const bool seen = first_ <= slotOf(index) && slotOf(index) <= last_;
      const float matmul = upper[index / 2][index % 2] + lower[index / 2][2 + index % 2];
      exponents[index] = seen ? exponentAt(matmul, quadIndex(), slotOf(index)) : -infinity();
      highest = fmaxf(highest, exponents[index]);
    }
    const float factor = softmax_.raise(warpReduce<Max, kQuadSize>(highest));
    FragmentB weights;
#pragma unroll
    for (int word = 0; word < 2; ++word) {
      const float even = softmax_.weigh(exponents[2 * word]);
      weights.words[word] = packPair<T>(even, softmax_.weigh(exponents[2 * word + 1]));
    }

    const float factors[] = {__shfl_sync(kAllLanes, factor, resultHead(0) * kQuadSize),
                             __shfl_sync(kAllLanes, factor, resultHead(1) * kQuadSize)};
#pragma unroll
    for (int span = 0; span < kSpans; ++span)
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        // A word holds two dimensions of one slot, and a fragment wants two slots of one dimension.
        const auto gather = [&](int index, unsigned selector) {
          return __byte_perm(values_[index][span].words[word], values_[index + 1][span].words[word],
                             selector);
        };
        constexpr unsigned kEven = 0x5410, kOdd = 0x7632;
#pragma unroll
        for (int index = 0; index < 4; ++index)
          results_[span][word][index] *= factors[index % 2];
        multiplyAdd<T>(results_[span][word],
                       {gather(0, kEven), gather(0, kOdd), gather(2, kEven), gather(2, kOdd)},
                       weights);
      }
  }

  LLMC_DEVICE void save(PartialAttention<kHeadDim> *partials) const {
    const float total = warpReduce<Sum, kQuadSize>(softmax_.total);
    if (quadIndex() < kHeads && indexInQuad() == 0) {
      partials[quadIndex()].peak = softmax_.peak;
      partials[quadIndex()].total = total;
    }
#pragma unroll
    for (int span = 0; span < kSpans; ++span)
#pragma unroll
      for (int word = 0; word < 4; ++word)
#pragma unroll
        for (int index = 0; index < 4; ++index)
          if (resultHead(index % 2) < kHeads && valueDim(span) < kHeadDim)
            partials[resultHead(index % 2)].values[valueDim(span) + 2 * word + index / 2] =
                results_[span][word][index];
  }

private:
  LLMC_DEVICE static int keyDim(int chunk) { return chunk * 32 + indexInQuad() * 8; }
  LLMC_DEVICE static int valueDim(int span) { return span * 64 + quadIndex() * 8; }
  /// The four slots that this lane weighs, and whose values it loads.
  LLMC_DEVICE static int slotOf(int index) { return index / 2 * 8 + 2 * indexInQuad() + index % 2; }
  LLMC_DEVICE static int resultHead(int index) { return 2 * indexInQuad() + index; }

  FragmentA query_[kChunks];
  HeldHead<kShape, kChunks, T> keys_[2];
  HeldHead<kShape, kSpans, T> values_[4];
  int first_, last_;
  RunningSoftmax softmax_; ///< Of head quadIndex(). The total is this lane's part.
  float results_[kSpans][4][4] = {};
};

/// For any type and head size. Lanes split the dimensions, and take a few slots at a time.
template <AttentionShape kShape, int kHeads, typename T>
class PlainPageReader {
  static constexpr int kHeadDim = kShape.headDim, kPieces = ceilDiv(kHeadDim, kWarpSize);
  static constexpr int kSlots = kPieces <= 8 ? 4 : 2;

public:
  LLMC_DEVICE void loadQuery(const T *query, int heads) {
#pragma unroll
    for (int head = 0; head < kHeads; ++head)
      load(query + min(head, heads - 1) * kHeadDim, query_[head]);
  }

  LLMC_DEVICE void fetch(const Page<T> &page) { page_ = page; }

  template <typename Exponent>
  LLMC_DEVICE void attend(Exponent exponentAt) {
    const auto [keys, values, first, last] = page_;
#pragma unroll 1
    for (int start = first; start <= last; start += kSlots) {
      float key[kSlots][kPieces], value[kSlots][kPieces];
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        loadSlot(keys, min(start + slot, last), key[slot]);
        loadSlot(values, min(start + slot, last), value[slot]);
      }
#pragma unroll
      for (int head = 0; head < kHeads; ++head)
        addSlots(head, key, value, last - start + 1,
                 [&](float matmul, int slot) { return exponentAt(matmul, head, start + slot); });
    }
  }

  LLMC_DEVICE void save(PartialAttention<kHeadDim> *partials) const {
#pragma unroll
    for (int head = 0; head < kHeads; ++head) {
      if (laneIndex() == 0) {
        partials[head].peak = softmax_[head].peak;
        partials[head].total = softmax_[head].total;
      }
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece)
        if (dimOf(piece) < roundUp(kHeadDim, 4))
          partials[head].values[dimOf(piece)] = results_[head][piece];
    }
  }

private:
  using Slots = float[kSlots][kPieces];

  LLMC_DEVICE static int dimOf(int piece) { return piece * kWarpSize + laneIndex(); }

  LLMC_DEVICE static void load(const T *head, float (&pieces)[kPieces]) {
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece)
      pieces[piece] = dimOf(piece) < kHeadDim ? toFloat(head[dimOf(piece)]) : 0;
  }

  LLMC_DEVICE static void loadSlot(const T *slots, int slot, float (&pieces)[kPieces]) {
    if constexpr (kShape.hasCodes()) {
      const CodedPage<kShape> page = {slots};
      const float scale = page.scaleOf(slot);
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) {
        const unsigned code = dimOf(piece) < kHeadDim ? page.codesOf(slot)[dimOf(piece)] : 0;
        // Rounded as for tensor cores, so that a prompt and a lone token see the same numbers.
        pieces[piece] = toFloat(fromFloat<T>(decodeByte<kShape.codes>(code, 0, scale)));
      }
    } else {
      load(slots + slot * kHeadDim, pieces);
    }
  }

  template <typename Exponent>
  LLMC_DEVICE void addSlots(int head, const Slots &key, const Slots &value, int seenSlots,
                            Exponent exponentAt) {
    float matmuls[kSlots] = {};
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot)
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece)
        matmuls[slot] += query_[head][piece] * key[slot][piece];
    const float matmul = warpSumEach(matmuls);
    const float exponent =
        laneIndex() % kSlots < seenSlots ? exponentAt(matmul, laneIndex() % kSlots) : -infinity();

    const float factor = softmax_[head].raise(warpReduce<Max, kSlots>(exponent));
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece)
      results_[head][piece] *= factor;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const float weight = softmax_[head].weigh(__shfl_sync(kAllLanes, exponent, slot));
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece)
        results_[head][piece] += weight * value[slot][piece];
    }
  }

  Page<T> page_;
  float query_[kHeads][kPieces];
  RunningSoftmax softmax_[kHeads];
  float results_[kHeads][kPieces] = {};
};

} // namespace llmc
