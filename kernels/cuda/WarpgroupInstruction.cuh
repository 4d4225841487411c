// The `wgmma` instruction at each width in use. PTX wants every register of the sums named.
#pragma once

#include "kernels/cuda/TensorCore.cuh"

#define LLMC_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define LLMC_NAMES_32                                                                              \
  LLMC_NAMES_16                                                                                    \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define LLMC_NAMES_64                                                                              \
  LLMC_NAMES_32                                                                                    \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, "        \
  "%49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define LLMC_NAMES_96                                                                              \
  LLMC_NAMES_64                                                                                    \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, "        \
  "%81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define LLMC_NAMES_128                                                                             \
  LLMC_NAMES_96                                                                                    \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, "       \
  "%111, %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, "           \
  "%125, %126, %127"

#define LLMC_TILE(n) "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])
#define LLMC_FOUR_TILES(n) LLMC_TILE(n), LLMC_TILE(n + 1), LLMC_TILE(n + 2), LLMC_TILE(n + 3)
#define LLMC_SUMS_16 LLMC_FOUR_TILES(0)
#define LLMC_SUMS_32 LLMC_SUMS_16, LLMC_FOUR_TILES(4)
#define LLMC_SUMS_64 LLMC_SUMS_32, LLMC_FOUR_TILES(8), LLMC_FOUR_TILES(12)
#define LLMC_SUMS_96 LLMC_SUMS_64, LLMC_FOUR_TILES(16), LLMC_FOUR_TILES(20)
#define LLMC_SUMS_128 LLMC_SUMS_96, LLMC_FOUR_TILES(24), LLMC_FOUR_TILES(28)

// The arguments from `flag` on are the numbers of the operands that follow the sums.
#define LLMC_OPENING(type, width, count, flag)                                                     \
  "{ .reg .pred adds; setp.ne.b32 adds, %" #flag ", 0;"                                            \
  "wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." type "." type " {" LLMC_NAMES_##count      \
      "}, "
#define LLMC_WGMMA_OF(type, width, count, flag, transposes, b, a0, a1, a2, a3)                     \
  if constexpr (kSame<Left, FragmentA>)                                                            \
    asm volatile(LLMC_OPENING(type, width, count, flag) "{%" #a0 ", %" #a1 ", %" #a2 ", %" #a3     \
                                                        "}, %" #b ", adds, 1, 1, %" #transposes    \
                                                        "; }"                                      \
                 : LLMC_SUMS_##count                                                               \
                 : "r"(int{adds}), "n"(int{kTransposed}), "l"(right), "r"(left.words[0]),          \
                   "r"(left.words[1]), "r"(left.words[2]), "r"(left.words[3]));                    \
  else                                                                                             \
    asm volatile(LLMC_OPENING(type, width, count, flag) "%" #a0 ", %" #b                           \
                                                        ", adds, 1, 1, 0, %" #transposes "; }"     \
                 : LLMC_SUMS_##count                                                               \
                 : "r"(int{adds}), "n"(int{kTransposed}), "l"(right), "l"(left))
#define LLMC_WGMMA(width, ...)                                                                     \
  if constexpr (8 * kTiles == width && kSame<T, bf16>) {                                           \
    LLMC_WGMMA_OF("bf16", width, __VA_ARGS__);                                                     \
  } else if constexpr (8 * kTiles == width) {                                                      \
    LLMC_WGMMA_OF("f16", width, __VA_ARGS__);                                                      \
  }

namespace llmc {

/// Over 16 terms. `left` is a FragmentA or, like `right`, the descriptor of a tile.
template <typename T, bool kTransposed, int kTiles, typename Left>
LLMC_DEVICE void issueWarpgroupMatmul(float (&sums)[kTiles][4], const Left &left,
                                      unsigned long long right, bool adds) {
  static_assert(kTiles == 4 || (kTiles % 8 == 0 && kTiles <= 32));
  LLMC_WGMMA(32, 16, 16, 17, 18, 19, 20, 21, 22)
  LLMC_WGMMA(64, 32, 32, 33, 34, 35, 36, 37, 38)
  LLMC_WGMMA(128, 64, 64, 65, 66, 67, 68, 69, 70)
  LLMC_WGMMA(192, 96, 96, 97, 98, 99, 100, 101, 102)
  LLMC_WGMMA(256, 128, 128, 129, 130, 131, 132, 133, 134)
}

} // namespace llmc
