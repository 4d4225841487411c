// Weights in the strips of kernels/abi/Encoding.h, and how their codes are widened.
//
// A quad of lanes takes rows 2 q and 2 q + 1 of a strip, whose words are neighbours in every array.
#pragma once

#include "kernels/cuda/Quantized.cuh"
#include "kernels/cuda/TensorCore.cuh"

namespace llmc {

inline constexpr int kStripRows = 16, kBlockCodes = 32, kPlaneBytes = 4 * kStripRows;

enum class ScaleType { f32, bf16, f16 };

/// An Encoding and its StripLayout.
struct StripFormat {
  int bits;
  bool isFloat;
  int group, subColumns;
  ScaleType scaleType;
  bool offsets;
  int offsetsAt, subScalesAt, subOffsetsAt, codesAt, bytes;
};

/// Of a lane's two rows: a weight is `scale * level + offset`.
struct RunScales {
  float2 scale, offset;
};

template <StripFormat kFormat>
struct StripCodec {
  static constexpr int kBlockBytes = kFormat.bits * kPlaneBytes;
  static constexpr int kScaleBytes = kStripRows * (kFormat.scaleType == ScaleType::f32 ? 4 : 2);

  /// The codes of a block's columns from 4 * `quad` on, a byte each, in the lane's two rows.
  LLMC_DEVICE static uint2 loadCodes(const char *block, unsigned quad) {
    const auto plane = [&](unsigned index) {
      return reinterpret_cast<const uint2 *>(block + index * kPlaneBytes)[quadIndex()];
    };
    if constexpr (kFormat.bits == 8) {
      return plane(quad);
    } else {
      const uint2 low = plane(quad / 2);
      uint2 codes = {low.x >> quad % 2 * 4 & 0x0f0f0f0fU, low.y >> quad % 2 * 4 & 0x0f0f0f0fU};
      if constexpr (kFormat.bits > 4) {
        constexpr unsigned kMore = kFormat.bits - 4, kMask = ((1 << kMore) - 1) * 0x10101010U;
        const uint2 high = plane(4 + quad * kMore / 8);
        const unsigned turn = quad * kMore % 8 - 4; // A rotation, modulo 32.
        codes.x |= __funnelshift_r(high.x, high.x, turn) & kMask;
        codes.y |= __funnelshift_r(high.y, high.y, turn) & kMask;
      }
      return codes;
    }
  }

  /// The levels of the lower or the upper two of `codes`, exactly, as a pair of the 16-bit type T.
  template <typename T>
  LLMC_DEVICE static unsigned widen(unsigned codes, int half) {
    constexpr int kFraction = kSame<T, bf16> ? 7 : 10, kBias = kSame<T, bf16> ? 127 : 15;
    constexpr unsigned kBoth = 0x10001;
    const unsigned bytes = half ? 0x4342 : 0x4140;
    if constexpr (kFormat.isFloat) { // The same bits in T, subnormal or not, lack only some bias.
      constexpr int kOwnFraction = kFormat.bits == 8 ? 3 : 1, kOwnBias = kFormat.bits == 8 ? 7 : 1;
      constexpr int kShift = kFraction - kOwnFraction;
      constexpr unsigned kSign = 0x8000 * kBoth;
      constexpr unsigned kSize = ((1 << (kFormat.bits - 1)) - 1 << kShift) * kBoth;
      const unsigned pair = __byte_perm(codes, 0, bytes);
      const unsigned sign = pair << (16 - kFormat.bits), size = pair << kShift;
      return multiplyAddPairs<T>(kFormat.bits == 4 ? (sign | size) & (kSign | kSize)
                                                   : (sign & kSign) | (size & kSize),
                                 (2 * kBias - kOwnBias << kFraction) * kBoth, 0);
    } else if constexpr (kFormat.bits == 8) {
      return widenPair<T, int8>(codes ^ 0x80808080U, half);
    } else { // In the fraction of a power of two whose last place is 1, which is then taken away.
      constexpr unsigned kPower = kBias + kFraction << kFraction;
      constexpr unsigned kCenter = kFormat.offsets ? 0 : 1 << (kFormat.bits - 1);
      return multiplyAddPairs<T>(__byte_perm(codes, kPower >> 8, bytes),
                                 (kBias << kFraction) * kBoth, (0x8000 + kPower + kCenter) * kBoth);
    }
  }

  /// From one entry of each array. Those that the format lacks are not read.
  LLMC_DEVICE static RunScales loadScales(const char *scales, const char *offsets,
                                          const char *subScales, const char *subOffsets) {
    RunScales run = {loadFactor(scales, subScales)};
    if constexpr (kFormat.offsets)
      run.offset = loadFactor(offsets, subOffsets);
    if constexpr (kFormat.offsets && kFormat.bits == 8) // widen() centers these all the same.
      run.offset = {run.offset.x + 128 * run.scale.x, run.offset.y + 128 * run.scale.y};
    return run;
  }

private:
  template <typename T>
  LLMC_DEVICE static unsigned multiplyAddPairs(unsigned left, unsigned right, unsigned addend) {
    unsigned result;
    if constexpr (kSame<T, bf16>)
      asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(left), "r"(right), "r"(addend));
    else
      asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(left), "r"(right), "r"(addend));
    return result;
  }

  LLMC_DEVICE static float2 loadFactor(const char *ofGroup, const char *multipliers) {
    float2 factor;
    if constexpr (kFormat.scaleType == ScaleType::f32)
      factor = reinterpret_cast<const float2 *>(ofGroup)[quadIndex()];
    else if constexpr (kFormat.scaleType == ScaleType::bf16)
      factor = unpackPair<bf16>(reinterpret_cast<const unsigned *>(ofGroup)[quadIndex()]);
    else
      factor = unpackPair<f16>(reinterpret_cast<const unsigned *>(ofGroup)[quadIndex()]);
    if constexpr (kFormat.subColumns > 0) {
      const char2 pair = reinterpret_cast<const char2 *>(multipliers)[quadIndex()];
      factor = {factor.x * pair.x, factor.y * pair.y};
    }
    return factor;
  }
};

struct WidenStripsShape {
  StripFormat format;
  int rows, sizeK;
  int warps, blocksPerWarp;
};

template <typename T>
struct WidenStripsArguments {
  const char *weight;
  T *widened; ///< [rows, K]
};

/// For cuBLASLt: the weights with their scales, rounded to T. Grid: strips, parts of K.
template <WidenStripsShape kShape, typename T>
LLMC_DEVICE void widenStrips(const WidenStripsArguments<T> &arguments) {
  constexpr StripFormat kFormat = kShape.format;
  constexpr int kBlocks = kShape.blocksPerWarp;
  using Codec = StripCodec<kFormat>;
  const char *strip = arguments.weight + size_t{blockIdx.x} * kFormat.bytes;
  const int firstK = (blockIdx.y * kShape.warps + warpIndex()) * kBlocks * kBlockCodes;
  const unsigned lane = indexInQuad();
  releaseNextKernel();

  uint2 codes[kBlocks][2];
  RunScales runs[kBlocks];
#pragma unroll
  for (int block = 0; block < kBlocks; ++block) {
    const int k = min(firstK + block * kBlockCodes, kShape.sizeK - kBlockCodes) + 8 * lane;
    const char *group = strip + k / kFormat.group * Codec::kScaleBytes;
    const char *sub = strip + k / max(kFormat.subColumns, 1) * kStripRows;
    runs[block] = Codec::loadScales(group, group + kFormat.offsetsAt, sub + kFormat.subScalesAt,
                                    sub + kFormat.subOffsetsAt);
#pragma unroll
    for (unsigned half = 0; half < 2; ++half)
      codes[block][half] = Codec::loadCodes(
          strip + kFormat.codesAt + k / kBlockCodes * Codec::kBlockBytes, 2 * lane + half);
  }
  waitForEarlierKernels();

#pragma unroll
  for (int block = 0; block < kBlocks; ++block)
#pragma unroll
    for (int second = 0; second < 2; ++second) {
      const auto own = [&](auto both) { return second ? both.y : both.x; };
      const int row = blockIdx.x * kStripRows + 2 * quadIndex() + second;
      const int k = firstK + block * kBlockCodes + 8 * lane;
      float values[8];
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const float2 levels =
            unpackPair<bf16>(Codec::template widen<bf16>(own(codes[block][pair / 2]), pair % 2));
        values[2 * pair] = own(runs[block].scale) * levels.x + own(runs[block].offset);
        values[2 * pair + 1] = own(runs[block].scale) * levels.y + own(runs[block].offset);
      }
#pragma unroll
      for (int index = 0; index < 8; index += kVectorWidth<T>)
        if (row < kShape.rows && k < kShape.sizeK)
          storeVector(arguments.widened + size_t(row) * kShape.sizeK + k + index,
                      pack<T>(values + index));
    }
}

} // namespace llmc
