#include "kernels/cuda/plan/Nvrtc.h"

#include "kernels/toolkit/Toolkit.h"

#include <fmt/core.h>

#include <dlfcn.h>
#include <memory>
#include <string_view>
#include <vector>

namespace llmc {
namespace {

struct EmbeddedHeader {
  const char *name, *text;
};
constexpr EmbeddedHeader kHeaders[] = {
#include "kernels/cuda/plan/KernelHeaders.inc"
};

/// The part of nvrtc.h that we call, declared here so that this file builds without the Toolkit.
/// Each function returns 0 on success.
struct Nvrtc {
  using Program = void *;
  /// One of a compiled program's texts or binaries.
  struct Output {
    int (*size)(Program, size_t *);
    int (*copy)(Program, char *);

    std::string read(Program program) const {
      size_t bytes = 0;
      size(program, &bytes);
      std::string result(bytes, '\0');
      copy(program, result.data());
      return result;
    }
    std::string readText(Program program) const {
      const std::string text = read(program);
      return text.substr(0, text.find('\0'));
    }
  };

  int (*version)(int *major, int *minor);
  const char *(*errorString)(int);
  int (*create)(Program *, const char *source, const char *name, int headerCount,
                const char *const *headerTexts, const char *const *headerNames);
  int (*compile)(Program, int optionCount, const char *const *options);
  int (*destroy)(Program *);
  Output log, ptx, cubin;

  int major = 0, minor = 0;
  std::string error; ///< Why none of the above may be used.

  bool atLeast(int wantedMajor, int wantedMinor) const {
    return major != wantedMajor ? major > wantedMajor : minor >= wantedMinor;
  }
};

/// Folders with a trailing slash, best first. The empty one stands for the loader's own path.
std::vector<std::string> libraryFolders() {
  std::vector<std::string> folders = cudaLibraryFolders();
  folders.emplace_back();
  return folders;
}

/// Where NVRTC may be, best first, as a folder and a file's name.
std::vector<std::pair<std::string, std::string_view>> candidates() {
  std::vector<std::pair<std::string, std::string_view>> files;
  // Version 13 still follows, since the code may be meant for another machine.
  if (driverPredatesCuda13())
    for (const std::string &folder : libraryFolders())
      files.emplace_back(folder, "libnvrtc.so.12");
  for (const std::string &folder : libraryFolders())
    for (const char *name : {"libnvrtc.so.13", "libnvrtc.so.12"})
      files.emplace_back(folder, name);
  return files;
}

Nvrtc loadNvrtc() {
  Nvrtc nvrtc{};
  void *library = nullptr;
  std::string home;
  for (const auto &[folder, name] : candidates())
    if (!library) {
      library = dlopen((folder + std::string(name)).c_str(), RTLD_NOW | RTLD_LOCAL);
      home = folder;
    }
  if (!library) {
    nvrtc.error = "cannot load libnvrtc.so.13 or .12, which compiles CUDA kernels: install the "
                  "CUDA Toolkit and set CUDA_HOME to its folder, or use --target cpu";
    return nvrtc;
  }

  const auto bind = [&]<typename Function>(Function *&function, const char *name) {
    function = reinterpret_cast<Function *>(dlsym(library, name));
    if (!function)
      nvrtc.error = fmt::format("the NVRTC library has no {}: install CUDA 12 or later", name);
  };
  bind(nvrtc.version, "nvrtcVersion");
  bind(nvrtc.errorString, "nvrtcGetErrorString");
  bind(nvrtc.create, "nvrtcCreateProgram");
  bind(nvrtc.compile, "nvrtcCompileProgram");
  bind(nvrtc.destroy, "nvrtcDestroyProgram");
  bind(nvrtc.log.size, "nvrtcGetProgramLogSize");
  bind(nvrtc.log.copy, "nvrtcGetProgramLog");
  bind(nvrtc.ptx.size, "nvrtcGetPTXSize");
  bind(nvrtc.ptx.copy, "nvrtcGetPTX");
  bind(nvrtc.cubin.size, "nvrtcGetCUBINSize");
  bind(nvrtc.cubin.copy, "nvrtcGetCUBIN");
  if (!nvrtc.error.empty())
    return nvrtc;
  nvrtc.version(&nvrtc.major, &nvrtc.minor);

  // NVRTC asks the loader for this by name, and may lie outside the loader's path. If it is
  // missing, NVRTC's log says so.
  const std::string builtins =
      fmt::format("{}libnvrtc-builtins.so.{}.{}", home, nvrtc.major, nvrtc.minor);
  dlopen(builtins.c_str(), RTLD_NOW | RTLD_LOCAL);
  return nvrtc;
}

const Nvrtc &loadedNvrtc() {
  static const Nvrtc nvrtc = loadNvrtc();
  return nvrtc;
}

/// All options but the architecture.
std::vector<const char *> optionsFor(const Nvrtc &nvrtc) {
  std::vector<const char *> options = {"--std=c++20", "--device-as-default-execution-space",
                                       "--ptxas-options=--verbose"};
  if (nvrtc.atLeast(12, 4))
    options.push_back("--minimal"); // Skips textures and the device runtime, which we never use.
  if (nvrtc.atLeast(12, 9))
    options.push_back("--no-cache"); // NVRTC's own cache starts the driver, and we keep one too.
  return options;
}

/// FNV-1a, which unlike std::hash is the same in every build.
uint64_t hashOnto(uint64_t hash, std::string_view text) {
  for (const unsigned char byte : text)
    hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

/// `target` is such as "sm_90", or "compute_90" for PTX alone.
CudaBinary compileFor(const Nvrtc &nvrtc, const std::string &source, const std::string &target) {
  std::vector<const char *> names, texts;
  for (const EmbeddedHeader &header : kHeaders) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  Nvrtc::Program program = nullptr;
  if (const int code = nvrtc.create(&program, source.c_str(), "kernels.cu",
                                    static_cast<int>(names.size()), texts.data(), names.data()))
    return {.error = fmt::format("cannot start NVRTC: {}", nvrtc.errorString(code))};
  const std::unique_ptr<Nvrtc::Program, decltype(nvrtc.destroy)> owner(&program, nvrtc.destroy);

  const std::string architecture = "--gpu-architecture=" + target;
  std::vector<const char *> options = optionsFor(nvrtc);
  options.push_back(architecture.c_str());
  if (const int code = nvrtc.compile(program, static_cast<int>(options.size()), options.data()))
    return {.error =
                fmt::format("NVRTC {}.{} cannot compile for {} ({}): {}", nvrtc.major, nvrtc.minor,
                            target, nvrtc.errorString(code), nvrtc.log.readText(program))};
  return {.cubin = nvrtc.cubin.read(program),
          .ptx = nvrtc.ptx.readText(program),
          .log = nvrtc.log.readText(program)};
}

} // namespace

CudaBinary compileWithNvrtc(const std::string &source, int computeCapability) {
  const Nvrtc &nvrtc = loadedNvrtc();
  if (!nvrtc.error.empty())
    return {.error = nvrtc.error};
  // Earlier versions get the strides of a tensor map wrong.
  if (!source.starts_with(kUsesHopper) || !nvrtc.atLeast(12, 6))
    return compileFor(nvrtc, source, fmt::format("sm_{}", computeCapability));
  CudaBinary portable = compileFor(nvrtc, source, "compute_90");
  if (!portable.error.empty())
    return portable;
  CudaBinary binary = compileFor(nvrtc, source, "sm_90a");
  binary.ptx = std::move(portable.ptx);
  return binary;
}

NvrtcLibrary findNvrtc() {
  const Nvrtc &nvrtc = loadedNvrtc();
  if (!nvrtc.error.empty())
    return {.error = nvrtc.error};
  return {.version = fmt::format("{}.{}", nvrtc.major, nvrtc.minor),
          .file = libraryFileOf(reinterpret_cast<void *>(nvrtc.version)),
          .isNewerThanDriver = nvrtc.major >= 13 && driverPredatesCuda13()};
}

std::string nvrtcFingerprint() {
  const Nvrtc &nvrtc = loadedNvrtc();
  uint64_t hash = 0xcbf29ce484222325;
  for (const EmbeddedHeader &header : kHeaders)
    hash = hashOnto(hashOnto(hash, header.name), header.text);
  for (const char *option : optionsFor(nvrtc))
    hash = hashOnto(hash, option);
  return fmt::format("nvrtc-{}.{}-{:016x}", nvrtc.major, nvrtc.minor, hash);
}

} // namespace llmc
