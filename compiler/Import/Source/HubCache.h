// One repository's part of the Hugging Face cache, laid out and locked as huggingface_hub does:
//
//   models--OWNER--NAME/blobs/ETAG                a file's contents
//   models--OWNER--NAME/snapshots/COMMIT/FILE     a relative link to its blob
//   models--OWNER--NAME/refs/REVISION             the commit
//   .locks/models--OWNER--NAME/ETAG.lock
#pragma once

#include "runtime/base/Status.h"

#include <filesystem>
#include <functional>

namespace llmc {

/// Whether a name from outside, joined to a folder, is sure to stay inside it.
bool staysInside(std::string_view name);

class HubCache {
public:
  HubCache(const std::filesystem::path &root, std::string_view repository);

  std::filesystem::path snapshot(const std::string &commit) const;
  /// What `revision` meant when it was last downloaded.
  std::optional<std::string> commitOf(const std::string &revision) const;
  Status setCommit(const std::string &revision, const std::string &commit) const;

  /// Links `file` to the blob `etag`. If there is no such blob, `complete` is first given the path
  /// of a partial one, which may hold an earlier attempt's bytes. Other processes wait meanwhile.
  Status add(const std::string &commit, const std::string &file, const std::string &etag,
             const std::function<Status(const std::filesystem::path &)> &complete) const;

private:
  std::filesystem::path folder_, locks_;
};

} // namespace llmc
