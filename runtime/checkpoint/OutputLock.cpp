#include "runtime/checkpoint/OutputLock.h"

#include "runtime/checkpoint/StagedFolder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace llmc {
namespace fs = std::filesystem;
namespace {

/// Leaves the cause of a failure in errno.
int openLockFile(const fs::path &file) {
  constexpr int kFlags = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
  // NFS locks only a file that is open for writing, but another user's may allow only reading.
  const int descriptor = open(file.c_str(), O_RDWR | O_CREAT | kFlags, 0666);
  if (descriptor >= 0 || errno != EACCES)
    return descriptor;
  const int reading = open(file.c_str(), O_RDONLY | kFlags);
  errno = EACCES;
  return reading;
}

bool stillNames(const fs::path &file, int descriptor) {
  struct stat named{}, held{};
  return lstat(file.c_str(), &named) == 0 && fstat(descriptor, &held) == 0 &&
         named.st_dev == held.st_dev && named.st_ino == held.st_ino;
}

} // namespace

Result<OutputLock> OutputLock::acquire(const fs::path &folder) {
  LLMC_ASSIGN(const fs::path target, prepareDestination(folder));
  const fs::path file =
      target.parent_path() / fmt::format(".{}.llmc-lock", target.filename().string());
  // The last holder may remove the file between its opening and its locking here.
  constexpr int kAttempts = 100;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const int descriptor = openLockFile(file);
    if (descriptor < 0)
      return fail("cannot create {}: {}: {}", folder.string(), file.string(), std::strerror(errno));
    // A file system that has no locks fails in other ways, and is still fit to write to.
    const bool isTaken = flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (!isTaken && stillNames(file, descriptor))
      return OutputLock(file, descriptor);
    close(descriptor);
    if (isTaken)
      break;
  }
  return fail("{} is in use by another run; wait for it to end, or name another folder",
              folder.string());
}

OutputLock::~OutputLock() {
  if (descriptor_ < 0)
    return;
  if (stillNames(file_, descriptor_))
    unlink(file_.c_str());
  close(descriptor_);
}

} // namespace llmc
