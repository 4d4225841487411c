// Runs an epilogue on eight neighbouring sums of a row, with loads and stores of whole Vectors.
//
// The compiler writes, in namespace llmc,
//   inline constexpr int kWideEpilogueLoads;
//   template <typename Memory>
//   void wideEpilogue(Memory &memory, void *const *operands, int row, int run, const float *sums)
// for the columns from 8 * run on. It touches memory only through `memory`, and gives each load a
// slot. So the same function can be run for its loads alone, which puts many rows' loads in flight,
// and then again on what they fetched.
#pragma once

#include "kernels/cuda/Memory.cuh"
#include "kernels/cuda/Softmax.cuh"

namespace llmc {

inline constexpr int kRunColumns = 8;

/// Of what a load of T's returned.
template <typename T>
LLMC_DEVICE T elementOf(const Vector &vector, int index) {
  if constexpr (sizeof(T) == 2)
    return {static_cast<unsigned short>(vector.words[index / 2] >> index % 2 * 16)};
  else if constexpr (kSame<T, float>)
    return __uint_as_float(vector.words[index]);
  else
    return vector.words[index];
}

/// Asks the L2 cache for what will be loaded.
struct Prefetching {
  template <int kBytes>
  LLMC_DEVICE Vector load(int, const void *address) {
    prefetchLine(address);
    return {};
  }
  template <typename T, typename... Floats>
  LLMC_DEVICE void store(void *, Floats...) {}
};

/// Loads, and stores nothing.
template <int kSlots>
struct Fetching {
  Vector slots[kSlots];

  template <int kBytes>
  LLMC_DEVICE Vector load(int slot, const void *address) {
    Vector loaded = {};
    if constexpr (kBytes == 16) {
      const uint4 words = *static_cast<const uint4 *>(address);
      loaded = Vector{{words.x, words.y, words.z, words.w}};
    } else if constexpr (kBytes == 8) {
      const uint2 words = *static_cast<const uint2 *>(address);
      loaded = Vector{{words.x, words.y}};
    } else if constexpr (kBytes == 4) {
      loaded.words[0] = *static_cast<const unsigned *>(address);
    } else {
      loaded.words[0] = *static_cast<const unsigned short *>(address);
    }
    return slots[slot] = loaded;
  }
  template <typename T, typename... Floats>
  LLMC_DEVICE void store(void *, Floats...) {}
};

/// Stores, and loads nothing.
template <int kSlots>
struct Finishing {
  const Fetching<kSlots> &fetched;

  template <int kBytes>
  LLMC_DEVICE Vector load(int slot, const void *) {
    return fetched.slots[slot];
  }
  template <typename T, typename... Floats>
  LLMC_DEVICE void store(void *address, Floats... each) {
    constexpr int kCount = sizeof...(each);
    const float values[] = {each...};
    if constexpr (kCount == 1) {
      *static_cast<T *>(address) = fromFloat<T>(values[0]);
    } else {
      constexpr int kWords = kCount * sizeof(T) / 4;
      unsigned words[kWords];
#pragma unroll
      for (int word = 0; word < kWords; ++word) {
        if constexpr (kSame<T, float>)
          words[word] = __float_as_uint(values[word]);
        else
          words[word] = packPair<T>(values[2 * word], values[2 * word + 1]);
      }
      // Written as C++, stores in several branches get merged, and then split into words.
      if constexpr (kWords == 4)
        asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(words[0]),
                     "r"(words[1]), "r"(words[2]), "r"(words[3]));
      else if constexpr (kWords == 2)
        asm volatile("st.global.v2.u32 [%0], {%1, %2};" ::"l"(address), "r"(words[0]),
                     "r"(words[1]));
      else
        *static_cast<unsigned *>(address) = words[0];
    }
  }
};

/// Runs `epilogue` on one run of columns of `kRows` rows, `step` apart and below `end`.
/// `sumsOf(index, sums)` fills in the eight floats of the row `first + index * step`.
template <int kRows, typename Epilogue, typename Sums>
LLMC_DEVICE void finishRows(const Epilogue &epilogue, int first, int step, int end, int run,
                            Sums sumsOf) {
  constexpr int kSlots = Epilogue::kLoads > 0 ? Epilogue::kLoads : 1;
  Fetching<kSlots> fetched[kRows];
  float sums[kRunColumns] = {};
#pragma unroll
  for (int index = 0; index < kRows; ++index)
    epilogue(fetched[index], min(first + index * step, end - 1), run, sums);
#pragma unroll
  for (int index = 0; index < kRows; ++index) {
    if (const int row = first + index * step; row < end) {
      sumsOf(index, sums);
      Finishing<kSlots> finishing{fetched[index]};
      epilogue(finishing, row, run, sums);
    }
  }
}

/// As many rows as leave their loads room in the registers.
template <typename Epilogue>
inline constexpr int kRowsInFlight = Epilogue::kLoads <= 4   ? 4
                                     : Epilogue::kLoads <= 7 ? 2
                                                             : 1;

} // namespace llmc
