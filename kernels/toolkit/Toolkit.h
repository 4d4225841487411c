// Where this machine's CUDA Toolkit may be. No such path is fixed when llmc is built.
#pragma once

#include <string>
#include <vector>

namespace llmc {

/// The folders that may hold a toolkit, best first: CUDA_HOME, CUDA_PATH, `cuda` beside the
/// program's own folder, that of the ptxas on PATH, CONDA_PREFIX, and where distributions put one.
std::vector<std::string> cudaToolkitRoots();

/// Their folders of shared libraries, each with a trailing slash.
std::vector<std::string> cudaLibraryFolders();

} // namespace llmc
