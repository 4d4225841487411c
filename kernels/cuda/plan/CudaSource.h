// Writes the short sources that specialise the templates of kernels/cuda to a problem.
#pragma once

#include "kernels/abi/LibraryCalls.h"
#include "kernels/problems/KernelLibrary.h"

namespace llmc {

inline constexpr int64_t kWarpSize = 32;
/// Of the GPU that grids are sized for, an H100 SXM or H200. Any grid is right on any GPU.
inline constexpr int64_t kMultiprocessors = 132;
inline constexpr int64_t kMostGridRows = 65535;

/// Elements in a 16-byte load.
constexpr int64_t vectorWidth(DataType type) { return 16 / byteSize(type); }

/// The kernels' name for a type of weights or activations.
std::string_view cudaTypeName(DataType type);
/// A C++ literal that has exactly this value.
std::string cudaLiteral(float value);

/// An entry point that hands its one parameter to a function of kernels/cuda.
struct CudaKernel {
  std::string name;
  std::string header;        ///< In kernels/cuda.
  std::string function;      ///< With its template arguments.
  std::string parameterType; ///< A struct of the launch's arguments.
  int64_t threads = 0;
  /// Caps the registers, so that this many blocks fit on a multiprocessor.
  int64_t residentBlocks = 1;
  int64_t sharedBytes = 0;
  bool wideEpilogue = false; ///< Its `FusedEpilogue` is the form of WideEpilogue.cuh.
  bool usesHopper = false;   ///< Has a branch for sm_90a, beside the one that goes into its PTX.
  bool persistent = false;   ///< As in Launch.
  std::string attributes;    ///< Of the entry point.
};

/// Collects a routine's sources, one for each kernel, so that they compile in parallel and a
/// kernel that two problems share compiles once.
class CudaSources {
public:
  explicit CudaSources(int computeCapability, bool hasWarpgroups = false)
      : computeCapability_(computeCapability), hasWarpgroups_(hasWarpgroups) {}

  /// Adds C++ in namespace llmc to each source from here on.
  void define(const std::string &code);

  int computeCapability() const { return computeCapability_; }
  /// Whether a multiprocessor has 228 KiB of shared memory. Otherwise a block may take only 99 KiB:
  /// an A100 has more, but code for sm_80 runs on sm_86 and sm_89 too.
  bool hasLargeSharedMemory() const { return computeCapability_ >= 90 && computeCapability_ < 120; }
  /// Whether kernels may use Hopper's `wgmma` and copy engine.
  bool hasWarpgroups() const { return hasWarpgroups_; }

  /// Given an epilogue, the kernel's types may name the functor `FusedEpilogue`. Its operands end
  /// the arguments, and are those from `firstEpilogueOperand` on.
  Launch add(const CudaKernel &kernel, std::array<Extent, 3> grid, std::vector<Argument> arguments,
             const Epilogue *epilogue = nullptr, int firstEpilogueOperand = 0);

  RoutinePlan finish(Routine routine) { return {std::move(routine), std::move(sources_)}; }

private:
  int computeCapability_;
  bool hasWarpgroups_;
  std::string definitions_;
  std::vector<std::string> sources_;
};

/// A call of cuBLASLt. CublasMatmulArguments explains the members.
struct CublasMatmul {
  Argument input, weight, output, addend;
  Extent rows, columns, sizeK;
  DataType inputType = DataType::F32, outputType = DataType::F32;
  CublasMatrixArguments inputLayout, weightLayout, outputLayout;
  int64_t skippedRows = 0, skippedK = 0;

  Launch launch() const;
};

/// Takes room at the end of a routine's scratch memory.
Argument reserveScratch(Routine &routine, int64_t bytes);

} // namespace llmc
