#include "tools/llmc/commands/ArtifactCache.h"

#include "runtime/artifact/Artifact.h"
#include "runtime/base/CacheFolder.h"
#include "runtime/base/Files.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SHA256.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <map>

namespace llmc {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostKept = 64;

std::string nameFor(const std::vector<std::string> &inputs) {
  // Another build of the same release may compile otherwise.
  struct stat program{};
  stat("/proc/self/exe", &program);
  llvm::SHA256 hash;
  hash.update(fmt::format("{} {} {}.{}", LLMC_VERSION, program.st_size, program.st_mtim.tv_sec,
                          program.st_mtim.tv_nsec));
  for (const std::string &input : inputs)
    hash.update(fmt::format(" {}:{}", input.size(), input));
  return llvm::toHex(hash.final(), /*LowerCase=*/true).substr(0, 32) + ".llmc";
}

void removeLeastUsed(const fs::path &folder) {
  std::multimap<fs::file_time_type, fs::path> byUse;
  std::error_code error, ignored;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error))
    if (entry->path().extension() == ".llmc")
      byUse.emplace(entry->last_write_time(ignored), entry->path());
  for (; byUse.size() > kMostKept; byUse.erase(byUse.begin()))
    fs::remove(byUse.begin()->second, ignored);
}

Result<std::string> keepInMemory(const std::string &bytes) {
  const int file = memfd_create("model.llmc", MFD_CLOEXEC);
  if (file < 0 || write(file, bytes.data(), bytes.size()) != std::ssize(bytes))
    return fail("cannot keep the compiled model: {}", std::strerror(errno));
  return fmt::format("/proc/{}/fd/{}", getpid(), file);
}

} // namespace

Result<std::string> findOrCompile(const std::vector<std::string> &inputs,
                                  const std::function<Result<std::string>()> &compile) {
  const bool hasCache = !cacheFolder().empty();
  const fs::path folder = cacheFolder() / "models", path = folder / nameFor(inputs);
  std::error_code ignored;
  if (hasCache && readArtifact(path).ok()) {
    fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
    return path.string();
  }
  LLMC_ASSIGN(const std::string bytes, compile());
  if (hasCache)
    fs::create_directories(folder, ignored);
  if (!hasCache || !writeFileAtomically(path, bytes).ok())
    return keepInMemory(bytes);
  removeLeastUsed(folder);
  return path.string();
}

} // namespace llmc
