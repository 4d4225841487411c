#include "compiler/Target/Architecture.h"

#include "kernels/cuda/plan/HopperLibraries.h"

#include "llvm/TargetParser/Host.h"

#include "llvm/ADT/StringRef.h"

namespace llmc {
namespace {

#ifdef __x86_64__
constexpr std::string_view kCpuLevels[] = {"generic", "x86-64", "x86-64-v2", "x86-64-v3",
                                           "x86-64-v4"};

std::string hostLevel() {
  if (__builtin_cpu_supports("x86-64-v4"))
    return "x86-64-v4";
  if (__builtin_cpu_supports("x86-64-v3"))
    return "x86-64-v3";
  return __builtin_cpu_supports("x86-64-v2") ? "x86-64-v2" : "x86-64";
}
#else
constexpr std::string_view kCpuLevels[] = {"generic"};

std::string hostLevel() { return "generic"; }
#endif

constexpr int kComputeCapabilities[] = {80, 86, 87, 89, 90, 100, 103, 110, 120, 121};

} // namespace

std::string Architecture::triple() const {
  return isCuda() ? "nvptx64-nvidia-cuda" : llvm::sys::getProcessTriple();
}

std::unique_ptr<KernelLibrary> Architecture::kernelLibrary() const {
  if (name == kHopperArchitecture)
    return makeHopperKernelLibrary();
  return isCuda() ? makeCudaKernelLibrary(computeCapability) : makeCpuKernelLibrary();
}

std::unique_ptr<TrainingKernelLibrary> Architecture::trainingLibrary() const {
  if (name == kHopperArchitecture)
    return makeHopperTrainingKernelLibrary();
  return isCuda() ? makeCudaTrainingKernelLibrary(computeCapability)
                  : makeCpuTrainingKernelLibrary();
}

Result<Architecture> Architecture::parse(std::string_view name) {
  if (name == "native")
    return Architecture{hostLevel()};
  std::string known = "native";
  for (const std::string_view level : kCpuLevels) {
    if (name == level)
      return Architecture{std::string(level)};
    known += fmt::format(", {}", level);
  }
  for (const int capability : kComputeCapabilities) {
    const std::string spelling = fmt::format("sm_{}", capability);
    // Of the "a" variants, only Hopper's has kernels of its own.
    if (name == spelling || name == spelling + "a")
      return Architecture{name == kHopperArchitecture ? std::string(name) : spelling, capability};
    known += ", " + spelling;
    if (spelling + "a" == kHopperArchitecture)
      known += fmt::format(", {}", kHopperArchitecture);
  }
  return fail("unknown architecture '{}'; choose from {}", name, known);
}

} // namespace llmc
