#include "runtime/base/ResolvePath.h"

namespace llmc {
namespace fs = std::filesystem;

fs::path resolvePath(const fs::path &path) {
  constexpr int kMaxLinks = 40; // As in Linux.
  std::error_code error;
  fs::path next = fs::absolute(path, error);
  for (int links = 0;; ++links) {
    fs::path resolved = fs::weakly_canonical(next, error);
    if (error)
      resolved = next.lexically_normal();
    if (!resolved.has_filename())
      resolved = resolved.parent_path();
    const fs::path target = fs::read_symlink(resolved, error);
    if (error || links == kMaxLinks)
      return resolved;
    next = resolved.parent_path() / target;
  }
}

} // namespace llmc
