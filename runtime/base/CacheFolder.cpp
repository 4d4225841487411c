#include "runtime/base/CacheFolder.h"

#include <cstdlib>

namespace llmc {

std::filesystem::path cacheFolder() {
  const auto named = [](const char *variable) -> std::filesystem::path {
    const char *value = std::getenv(variable);
    return value ? value : "";
  };
  if (!named("LLMC_CACHE").empty())
    return named("LLMC_CACHE");
  if (!named("XDG_CACHE_HOME").empty())
    return named("XDG_CACHE_HOME") / "llmc";
  return named("HOME").empty() ? "" : named("HOME") / ".cache/llmc";
}

} // namespace llmc
