#include "runtime/checkpoint/StagedFolder.h"

#include "runtime/base/Permissions.h"
#include "runtime/base/ResolvePath.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace llmc {
namespace fs = std::filesystem;
namespace {

bool isMountPoint(const fs::path &path) {
  struct statx own{}, parent{};
  if (statx(AT_FDCWD, path.c_str(), 0, 0, &own) != 0)
    return false;
  if ((own.stx_attributes_mask & STATX_ATTR_MOUNT_ROOT) != 0)
    return (own.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
  // Linux before 5.8 shows only that the device changes.
  return statx(AT_FDCWD, path.parent_path().c_str(), 0, 0, &parent) == 0 &&
         (own.stx_dev_major != parent.stx_dev_major || own.stx_dev_minor != parent.stx_dev_minor);
}

/// Leaves the cause of a failure in errno.
bool flushToDisk(const fs::path &path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0)
    return false;
  // Some file systems cannot flush a folder.
  const bool flushed = fsync(descriptor) == 0 || errno == EINVAL;
  return close(descriptor) == 0 && flushed;
}

/// Leaves at `fresh` whatever was at `destination`, and the cause of a failure in errno.
bool putInPlace(const fs::path &fresh, const fs::path &destination) {
  if (std::rename(fresh.c_str(), destination.c_str()) == 0)
    return true;
  if (errno != ENOTEMPTY && errno != EEXIST)
    return false;
  if (renameat2(AT_FDCWD, fresh.c_str(), AT_FDCWD, destination.c_str(), RENAME_EXCHANGE) == 0)
    return true;
  // Network file systems cannot exchange. A crash between these steps still leaves both folders.
  const std::string old = fresh.string() + ".old";
  if (std::rename(destination.c_str(), old.c_str()) != 0)
    return false;
  const bool placed = std::rename(fresh.c_str(), destination.c_str()) == 0;
  const int cause = errno;
  std::rename(old.c_str(), (placed ? fresh : destination).c_str());
  errno = cause;
  return placed;
}

/// A new file may hold what the old weights did, so it gets no mode bit that they lack.
mode_t modeOfWeights(const fs::path &folder) {
  mode_t mode = ACCESSPERMS;
  std::error_code ignored;
  for (const fs::directory_entry &entry : fs::directory_iterator(folder, ignored))
    if (entry.path().extension() == ".safetensors")
      if (const std::optional<Permissions> weights = Permissions::of(entry))
        mode &= weights->mode | S_IRWXU;
  return mode;
}

/// A folder comes after what it holds, so that nothing is open for a moment. Leaves the cause of a
/// failure in errno.
bool keepPermissions(const fs::path &old, const fs::path &fresh, mode_t mostForNewFiles) {
  struct stat own{};
  if (lstat(fresh.c_str(), &own) != 0)
    return false;
  std::error_code error;
  // A file that is linked into the new folder has its permissions already.
  if (S_ISLNK(own.st_mode) || (!S_ISDIR(own.st_mode) && own.st_nlink > 1))
    return true;
  if (S_ISDIR(own.st_mode))
    for (const fs::directory_entry &entry : fs::directory_iterator(fresh, error))
      if (!keepPermissions(old / entry.path().filename(), entry, mostForNewFiles))
        return false;
  if (const std::optional<Permissions> kept = Permissions::of(old);
      kept && (kept->mode & S_IFMT) == (own.st_mode & S_IFMT))
    return kept->applyTo(fresh);
  const mode_t mode = own.st_mode & ACCESSPERMS;
  return S_ISDIR(own.st_mode) || (mode & ~mostForNewFiles) == 0 ||
         chmod(fresh.c_str(), mode & mostForNewFiles) == 0;
}

/// Also empties folders that are read-only.
void removeFolder(const fs::path &folder) {
  std::error_code ignored;
  if (!fs::is_directory(fs::symlink_status(folder, ignored)))
    return;
  fs::permissions(folder, fs::perms::owner_all, fs::perm_options::add, ignored);
  for (const fs::directory_entry &entry : fs::directory_iterator(folder, ignored))
    removeFolder(entry);
  fs::remove_all(folder, ignored);
}

} // namespace

Result<fs::path> prepareDestination(const fs::path &destination) {
  fs::path target = resolvePath(destination);
  // Such as a container's volume. Otherwise this would show only once all the work is done.
  if (isMountPoint(target))
    return fail("{} is a mount point, which cannot be replaced; name a folder inside it",
                destination.string());
  std::error_code error;
  if (fs::is_symlink(target, error))
    return fail("cannot create {}: {}", destination.string(), std::strerror(ELOOP));
  fs::create_directories(target.parent_path(), error);
  if (error)
    return fail("cannot create {}: {}", destination.string(), error.message());
  return target;
}

Result<std::unique_ptr<StagedFolder>> StagedFolder::create(const fs::path &destination) {
  LLMC_ASSIGN(const fs::path target, prepareDestination(destination));
  std::optional<Permissions> old = Permissions::of(target);
  fs::path path;
  for (int serial = 0;; ++serial) {
    path = fmt::format("{}.{}-{}.partial", target.string(), getpid(), serial);
    if (mkdir(path.c_str(), old ? S_IRWXU : ACCESSPERMS) == 0)
      break;
    if (errno != EEXIST)
      return fail("cannot create {}: {}", destination.string(), std::strerror(errno));
  }
  std::unique_ptr<StagedFolder> staged(new StagedFolder(path, target));
  if (old) {
    // New files inherit the group and the ACL that they would in the old folder.
    const Permissions closed{.owner = geteuid(),
                             .group = old->group,
                             .mode = S_IFDIR | S_IRWXU | (old->mode & S_ISGID),
                             .defaultAcl = old->defaultAcl};
    if (!closed.applyTo(path))
      return fail("cannot create {}: {}", destination.string(), std::strerror(errno));
  }
  return staged;
}

StagedFolder::~StagedFolder() { removeFolder(path_); }

Status StagedFolder::commit() {
  std::error_code error;
  bool flushed = true;
  for (fs::recursive_directory_iterator entry(path_, error), end; flushed && !error && entry != end;
       entry.increment(error)) {
    // A link may lead nowhere, and opening a pipe would wait for a writer.
    const fs::file_status kind = entry->symlink_status(error);
    if (fs::is_regular_file(kind) || fs::is_directory(kind))
      flushed = flushToDisk(entry->path());
  }
  if (!flushed || !flushToDisk(path_) ||
      !keepPermissions(destination_, path_, modeOfWeights(destination_)) ||
      !putInPlace(path_, destination_))
    return fail("cannot write {}: {}", destination_.string(), std::strerror(errno));
  flushToDisk(destination_.parent_path());
  removeFolder(path_);
  return {};
}

bool liesWithin(const fs::path &inner, const fs::path &outer) {
  const fs::path whole = resolvePath(inner), start = resolvePath(outer);
  return std::ranges::mismatch(start, whole).in1 == start.end();
}

} // namespace llmc
