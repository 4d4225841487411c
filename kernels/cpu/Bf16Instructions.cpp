#include "kernels/cpu/Bf16Instructions.h"

#include "kernels/cpu/Cpuid.h"

#include <hwy/base.h>

#if HWY_ARCH_X86_64
#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

// Nothing in here runs before the processor is known to have the instructions.
HWY_PUSH_ATTRIBUTES("avx512f,avx512bf16,amx-tile,amx-bf16")
#include "kernels/cpu/Bf16Tiles.h"

namespace llmc::cpu {
namespace {

struct Processor {
  using Vector = __m512;
  static Vector load(const void *from) { return _mm512_loadu_ps(from); }
  static void store(Vector values, float *to) { _mm512_storeu_ps(to, values); }
  static Vector broadcast(Bf16Pair pair) {
    return _mm512_castsi512_ps(_mm512_set1_epi32(static_cast<int>(pair)));
  }
  static Vector vdpbf16ps(Vector sums, Vector left, Vector right) {
    return _mm512_dpbf16_ps(sums, reinterpret_cast<__m512bh>(left),
                            reinterpret_cast<__m512bh>(right));
  }

  static void ldtilecfg(const void *configuration) { _tile_loadconfig(configuration); }
  static void tilerelease() { _tile_release(); }
  template <int kTile>
  static void tilezero() {
    _tile_zero(kTile);
  }
  template <int kTile>
  static void tileloadd(const void *from, int64_t strideBytes) {
    _tile_loadd(kTile, from, strideBytes);
  }
  template <int kTile>
  static void tilestored(void *to, int64_t strideBytes) {
    _tile_stored(kTile, to, strideBytes);
  }
  template <int kSums, int kLeft, int kRight>
  static void tdpbf16ps() {
    _tile_dpbf16ps(kSums, kLeft, kRight);
  }
};

} // namespace
} // namespace llmc::cpu
HWY_POP_ATTRIBUTES

namespace llmc::cpu {
namespace {

/// Whether the operating system saves AVX-512's registers.
__attribute__((target("xsave"))) bool savesAvx512() {
  constexpr uint64_t kVectorsAndMasks = 0xe6;
  return (Cpuid(1, 0).c & bit_OSXSAVE) != 0 && (_xgetbv(0) & kVectorsAndMasks) == kVectorsAndMasks;
}

} // namespace

const Bf16Instructions *findAvx512Bf16() {
  const bool present =
      savesAvx512() && (Cpuid(7, 0).b & bit_AVX512F) != 0 && (Cpuid(7, 1).a & bit_AVX512BF16) != 0;
  return present ? &Avx512Bf16Tiles<Processor>::kInstructions : nullptr;
}

const Bf16Instructions *findAmxBf16() {
  // ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA, of Linux 5.16.
  constexpr long kRequestPermission = 0x1023, kTileData = 18;
  constexpr unsigned kBits = bit_AMXTILE | bit_AMXBF16;
  const bool present = findAvx512Bf16() && (Cpuid(7, 0).d & kBits) == kBits &&
                       syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return present ? &AmxBf16Tiles<Processor>::kInstructions : nullptr;
}

} // namespace llmc::cpu
#else
namespace llmc::cpu {

const Bf16Instructions *findAvx512Bf16() { return nullptr; }
const Bf16Instructions *findAmxBf16() { return nullptr; }

} // namespace llmc::cpu
#endif
