// Who may use a file or a folder, so that what replaces it can be given to the same people.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>

namespace llmc {

struct Permissions {
  uid_t owner = 0;
  gid_t group = 0;
  mode_t mode = 0;             ///< With the file's type, as stat gives it.
  std::string acl, defaultAcl; ///< As the kernel encodes them. Empty if there is none.

  /// Follows links. Nothing if there is no such file.
  static std::optional<Permissions> of(const std::filesystem::path &path);

  /// For a file of this process's own. Only root can give it to another owner. If it cannot have
  /// the group or the ACL, the group that it does have gets no more than everyone gets.
  /// Leaves the cause of a failure in errno.
  bool applyTo(const std::filesystem::path &path) const;
};

} // namespace llmc
