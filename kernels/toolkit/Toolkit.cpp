#include "kernels/toolkit/Toolkit.h"

#include <algorithm>
#include <cstdlib>
#include <dlfcn.h>
#include <filesystem>
#include <sstream>

namespace llmc {
namespace {

constexpr const char *kLibraryFolders[] = {"/lib64/", "/lib/", "/targets/x86_64-linux/lib/"};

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

bool isCuda12(const std::string &root) {
  return std::ranges::any_of(kLibraryFolders, [&](const char *folder) {
    std::error_code ignored;
    return std::filesystem::exists(root + folder + "libnvrtc.so.12", ignored);
  });
}

} // namespace

bool driverPredatesCuda13() {
  static const bool predates = [] {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    void *getVersion = driver ? dlsym(driver, "cuDriverGetVersion") : nullptr;
    int version = 0;
    return getVersion && reinterpret_cast<int (*)(int *)>(getVersion)(&version) == 0 &&
           version > 0 && version < 13000;
  }();
  return predates;
}

std::vector<std::string> cudaToolkitRoots() {
  std::vector<std::string> roots = {
      environment("CUDA_HOME"),    environment("CUDA_PATH"), besideProgram(), onPath(),
      environment("CONDA_PREFIX"), "/usr/local/cuda",        "/opt/cuda",     "/usr/lib/cuda"};
  std::erase(roots, "");
  if (driverPredatesCuda13())
    if (const auto fitting = std::ranges::find_if(roots, isCuda12); fitting != roots.end())
      std::rotate(roots.begin(), fitting, fitting + 1);
  return roots;
}

std::vector<std::string> cudaLibraryFolders() {
  std::vector<std::string> folders;
  for (const std::string &root : cudaToolkitRoots())
    for (const char *folder : kLibraryFolders)
      folders.push_back(root + folder);
  return folders;
}

std::string findInToolkit(std::string_view file) {
  for (const std::string &root : cudaToolkitRoots())
    if (std::error_code ignored; exists(std::filesystem::path(root) / file, ignored))
      return (std::filesystem::path(root) / file).string();
  return "";
}

std::string libraryFileOf(const void *function) {
  Dl_info info{};
  std::error_code ignored;
  return dladdr(function, &info) ? std::filesystem::canonical(info.dli_fname, ignored) : "";
}

} // namespace llmc
