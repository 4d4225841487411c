// The published limits of well-known GPUs, and the least time that they allow.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

namespace llmc {

struct Roofline {
  double flopsPerSecond = 0, bytesPerSecond = 0;

  bool isKnown() const { return flopsPerSecond > 0 && bytesPerSecond > 0; }
  /// Arithmetic and memory traffic overlap, so the slower one decides. 0 unless both are known.
  double seconds(double flops, double bytes) const {
    return isKnown() ? std::max(flops / flopsPerSecond, bytes / bytesPerSecond) : 0;
  }
};

struct Datasheet {
  std::string_view name;       ///< As --device spells it.
  std::string_view driverName; ///< As the CUDA driver spells it, after "NVIDIA ".
  int computeCapability;
  double tensorTeraflops; ///< In bf16 and f16, without sparsity.
  double f32Teraflops;    ///< True f32, not TF32.
  double gigabytesPerSecond;
  /// About 93% of what CUDA reports, which on the A10, L4 and L40S is what ECC leaves. The rest is
  /// for the driver and the libraries.
  int64_t usableGigabytes;
  double peerGigabytesPerSecond; ///< To other GPUs, each way: by NVLink, or else by PCIe.

  Roofline roofline(bool isF32) const {
    return {1e12 * (isF32 ? f32Teraflops : tensorTeraflops), 1e9 * gigabytesPerSecond};
  }
  int64_t usableBytes() const { return usableGigabytes * 1'000'000'000; }
};

inline constexpr Datasheet kDatasheets[] = {
    {"a10", "A10", 86, 125, 31.2, 600, 22, 32},
    {"a100", "A100-SXM4-80GB", 80, 312, 19.5, 2039, 80, 300},
    {"a100-40gb", "A100-SXM4-40GB", 80, 312, 19.5, 1555, 40, 300},
    {"a100-pcie", "A100 80GB PCIe", 80, 312, 19.5, 1935, 80, 32},
    {"b200", "B200", 100, 2250, 75, 7700, 180, 900},
    {"h100", "H100 80GB HBM3", 90, 989, 67, 3350, 80, 450},
    {"h100-nvl", "H100 NVL", 90, 835, 60, 3900, 94, 64},
    {"h100-pcie", "H100 PCIe", 90, 756, 51, 2000, 80, 64},
    {"h200", "H200", 90, 989, 67, 4800, 141, 450},
    {"h200-nvl", "H200 NVL", 90, 835, 60, 4800, 141, 64},
    {"l4", "L4", 89, 121, 30.3, 300, 22, 32},
    {"l40s", "L40S", 89, 362, 91.6, 864, 44, 32},
    {"rtx4090", "GeForce RTX 4090", 89, 165.2, 82.6, 1008, 24, 32},
};

/// Null if there is none.
constexpr const Datasheet *datasheetNamed(std::string_view name) {
  for (const Datasheet &sheet : kDatasheets)
    if (sheet.name == name)
      return &sheet;
  return nullptr;
}

/// For a name such as "NVIDIA H200". Only an exact match counts: a laptop part or a MIG slice adds
/// words to the name, and has other limits.
constexpr const Datasheet *datasheetOfProduct(std::string_view matmul) {
  constexpr std::string_view kVendor = "NVIDIA ";
  for (const Datasheet &sheet : kDatasheets)
    if (matmul.starts_with(kVendor) && matmul.substr(kVendor.size()) == sheet.driverName)
      return &sheet;
  return nullptr;
}

} // namespace llmc
