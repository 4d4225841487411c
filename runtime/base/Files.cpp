#include "runtime/base/Files.h"

#include "runtime/base/Permissions.h"
#include "runtime/base/ResolvePath.h"

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fcntl.h>
#include <memory>
#include <unistd.h>

namespace llmc {
namespace fs = std::filesystem;
namespace {

using File = std::unique_ptr<FILE, int (*)(FILE *)>;

Status systemFailure(std::string_view action, const fs::path &path) {
  return fail("cannot {} {}: {}", action, path.string(), std::strerror(errno));
}

/// Closes `file`, which may be null, and leaves the cause of a failure in errno.
bool writeAll(FILE *file, std::string_view contents) {
  if (!file)
    return false;
  const bool written = std::fwrite(contents.data(), 1, contents.size(), file) == contents.size();
  return std::fclose(file) == 0 && written;
}

/// Null on failure. What a killed process left under such a name has a mode of its own, and so is
/// never reused.
FILE *createBeside(const fs::path &target, mode_t mode, fs::path &partial) {
  static std::atomic<unsigned> serial;
  while (true) {
    partial = fmt::format("{}.{}-{}.partial", target.string(), getpid(), serial++);
    const int descriptor = open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (descriptor >= 0 || errno != EEXIST)
      return descriptor >= 0 ? fdopen(descriptor, "wb") : nullptr;
  }
}

} // namespace

Result<std::string> readFile(const fs::path &path, uint64_t maxBytes) {
  const File file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file)
    return systemFailure("open", path);
  std::error_code unsized;
  const uint64_t size = fs::file_size(path, unsized);
  if (!unsized && size > maxBytes)
    return fail("{} has {} bytes; the limit is {}", path.string(), size, maxBytes);

  std::string contents;
  contents.reserve(unsized ? 0 : size);
  char block[1 << 16];
  while (const size_t count = std::fread(block, 1, sizeof block, file.get())) {
    if (contents.size() + count > maxBytes)
      return fail("{} is longer than the limit of {} bytes", path.string(), maxBytes);
    contents.append(block, count);
  }
  if (std::ferror(file.get()))
    return systemFailure("read", path);
  return contents;
}

Status writeFileAtomically(const fs::path &path, std::string_view contents) {
  // A symbolic link keeps pointing at the file, which is replaced.
  const fs::path target = path.has_filename() ? resolvePath(path) : path;
  std::error_code error;
  // /dev/stdout may also lead to a file that has no name.
  if (fs::exists(path, error) && !fs::is_regular_file(target, error))
    return writeAll(std::fopen(path.c_str(), "wb"), contents) ? Status()
                                                              : systemFailure("write", path);

  const std::optional<Permissions> old = Permissions::of(target);
  fs::path partial;
  if (writeAll(createBeside(target, old ? 0600 : 0666, partial), contents) &&
      (!old || old->applyTo(partial)) && std::rename(partial.c_str(), target.c_str()) == 0)
    return {};
  Status failure = systemFailure("write", path);
  fs::remove(partial, error);
  return failure;
}

} // namespace llmc
