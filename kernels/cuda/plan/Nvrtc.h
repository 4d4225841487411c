// Compiles the CUDA library's sources. Needs the CUDA Toolkit but no GPU.
#pragma once

#include <string>

namespace llmc {

struct CudaBinary {
  std::string cubin;
  std::string ptx;
  std::string error; ///< Empty on success.
  std::string log;   ///< Warnings, and ptxas's report of each kernel's registers and spills.
};

/// A source that starts with this gets its cubin from sm_90a, which only Hopper runs, and its PTX
/// from plain sm_90, which later GPUs take too.
inline constexpr std::string_view kUsesHopper = "// Uses sm_90a.\n";

/// Thread-safe. Loads NVRTC on first use.
CudaBinary compileWithNvrtc(const std::string &source, int computeCapability);

struct NvrtcLibrary {
  std::string version, file;
  std::string error;              ///< Empty if it can be used.
  bool isNewerThanDriver = false; ///< This machine's driver cannot load what it compiles.
};
NvrtcLibrary findNvrtc();

/// Changes whenever equal sources could compile differently: with NVRTC or the kernels' headers.
std::string nvrtcFingerprint();

} // namespace llmc
