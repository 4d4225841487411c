// Where this machine's CUDA Toolkit may be. No such path is fixed when llmc is built.
#pragma once

#include <string>
#include <vector>

namespace llmc {

/// The folders that may hold a toolkit, best first: CUDA_HOME, CUDA_PATH, `cuda` beside the
/// program's own folder, that of the ptxas on PATH, CONDA_PREFIX, and where distributions put one.
/// Under a driver for CUDA 12, the first toolkit of that version comes before the others.
std::vector<std::string> cudaToolkitRoots();

/// Their folders of shared libraries, each with a trailing slash.
std::vector<std::string> cudaLibraryFolders();

inline constexpr char kPtxasFile[] = "bin/ptxas";
inline constexpr char kLibdeviceFile[] = "nvvm/libdevice/libdevice.10.bc";

/// The first toolkit's file at this path from its root. Empty if none has it.
std::string findInToolkit(std::string_view file);

/// The real path of the loaded library that holds this function.
std::string libraryFileOf(const void *function);

/// Whether this machine has an NVIDIA driver from before CUDA 13. Such a driver runs neither that
/// version's libraries nor the code that it compiles. Starts no GPU.
bool driverPredatesCuda13();

} // namespace llmc
