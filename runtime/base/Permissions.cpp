#include "runtime/base/Permissions.h"

#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <tuple>

namespace llmc {
namespace fs = std::filesystem;
namespace {

constexpr char kAcl[] = "system.posix_acl_access", kDefaultAcl[] = "system.posix_acl_default";
constexpr uid_t kSameOwner = -1;
constexpr gid_t kSameGroup = -1;

std::string readAcl(const fs::path &path, const char *name) {
  std::string acl(std::max<ssize_t>(getxattr(path.c_str(), name, nullptr, 0), 0), '\0');
  if (!acl.empty())
    acl.resize(std::max<ssize_t>(getxattr(path.c_str(), name, acl.data(), acl.size()), 0));
  return acl;
}

bool writeAcl(const fs::path &path, const char *name, const std::string &acl) {
  if (!acl.empty() && setxattr(path.c_str(), name, acl.data(), acl.size(), 0) == 0)
    return true;
  // A new file may have inherited one that the old file did not have.
  removexattr(path.c_str(), name);
  return acl.empty();
}

} // namespace

std::optional<Permissions> Permissions::of(const fs::path &path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0)
    return std::nullopt;
  return Permissions{status.st_uid, status.st_gid, status.st_mode, readAcl(path, kAcl),
                     readAcl(path, kDefaultAcl)};
}

bool Permissions::applyTo(const fs::path &path) const {
  const bool hasGroup = chown(path.c_str(), kSameOwner, group) == 0;
  const bool hasAcl = writeAcl(path, kAcl, hasGroup ? acl : "");
  mode_t bits = mode & ACCESSPERMS;
  if (!hasGroup || !hasAcl)
    bits &= ~S_IRWXG | (bits & S_IRWXO) << 3;
  if (S_ISDIR(mode)) {
    writeAcl(path, kDefaultAcl, hasGroup ? defaultAcl : "");
    bits |= mode & (S_ISGID | S_ISVTX);
  }
  // Some file systems, such as FAT and mounted buckets, have one mode for all their files.
  if (chmod(path.c_str(), bits) != 0 && errno != EPERM && errno != ENOTSUP && errno != ENOSYS)
    return false;
  std::ignore = chown(path.c_str(), owner, kSameGroup);
  return true;
}

} // namespace llmc
