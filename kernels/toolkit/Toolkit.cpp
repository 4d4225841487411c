#include "kernels/toolkit/Toolkit.h"

#include <cstdlib>
#include <filesystem>
#include <sstream>

namespace llmc {
namespace {

std::string environment(const char *name) {
  const char *value = std::getenv(name);
  return value ? value : "";
}

/// The folder above the one that `program` is really in. Empty if there is no such program.
std::filesystem::path prefixOf(const std::filesystem::path &program) {
  std::error_code ignored;
  return canonical(program, ignored).parent_path().parent_path();
}

std::string besideProgram() {
  const std::filesystem::path prefix = prefixOf("/proc/self/exe");
  return prefix.empty() ? "" : (prefix / "cuda").string();
}

std::string onPath() {
  std::istringstream folders(environment("PATH"));
  for (std::string folder; std::getline(folders, folder, ':');)
    if (const std::filesystem::path prefix = prefixOf(folder + "/ptxas"); !prefix.empty())
      return prefix.string();
  return "";
}

} // namespace

std::vector<std::string> cudaToolkitRoots() {
  std::vector<std::string> roots = {
      environment("CUDA_HOME"),    environment("CUDA_PATH"), besideProgram(), onPath(),
      environment("CONDA_PREFIX"), "/usr/local/cuda",        "/opt/cuda",     "/usr/lib/cuda"};
  std::erase(roots, "");
  return roots;
}

std::vector<std::string> cudaLibraryFolders() {
  std::vector<std::string> folders;
  for (const std::string &root : cudaToolkitRoots())
    for (const char *folder : {"/lib64/", "/lib/", "/targets/x86_64-linux/lib/"})
      folders.push_back(root + folder);
  return folders;
}

} // namespace llmc
