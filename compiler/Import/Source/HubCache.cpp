#include "compiler/Import/Source/HubCache.h"

#include "compiler/Import/Source/FileHash.h"
#include "runtime/base/Files.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <sys/file.h>

namespace llmc {
namespace fs = std::filesystem;
namespace {

Status check(const std::error_code &error, const fs::path &path) {
  return error ? fail("cannot write {}: {}", path.string(), error.message()) : Status();
}

Status makeFolderFor(const fs::path &file) {
  std::error_code error;
  fs::create_directories(file.parent_path(), error);
  return check(error, file.parent_path());
}

/// Held until it is closed, or its process ends.
using Lock = std::unique_ptr<FILE, int (*)(FILE *)>;

Result<Lock> lock(const fs::path &path) {
  LLMC_TRY(makeFolderFor(path));
  Lock file(std::fopen(path.c_str(), "ae"), std::fclose);
  // Some network file systems have no locks.
  if (!file || (flock(fileno(file.get()), LOCK_EX) != 0 && errno != ENOSYS && errno != ENOLCK))
    return fail("cannot lock {}: {}", path.string(), std::strerror(errno));
  return file;
}

Status link(const fs::path &blob, const fs::path &name) {
  LLMC_TRY(makeFolderFor(name));
  std::error_code error;
  if (fs::exists(name, error))
    return {};
  fs::remove(name, error); // A link whose blob was deleted.
  fs::create_symlink(blob.lexically_relative(name.parent_path()), name, error);
  if (error) // A file system without links.
    fs::rename(blob, name, error);
  return check(error, name);
}

} // namespace

bool staysInside(std::string_view name) {
  const fs::path path(name);
  return !name.empty() && path.is_relative() &&
         std::ranges::none_of(name, [](unsigned char c) { return c < ' ' || c == '\\'; }) &&
         std::none_of(path.begin(), path.end(), [](const fs::path &part) {
           return part.empty() || part == "." || part == "..";
         });
}

HubCache::HubCache(const fs::path &root, std::string_view repository) {
  const size_t slash = repository.find('/');
  const std::string name =
      fmt::format("models--{}--{}", repository.substr(0, slash), repository.substr(slash + 1));
  folder_ = root / name;
  locks_ = root / ".locks" / name;
}

fs::path HubCache::snapshot(const std::string &commit) const {
  assert(isHash(commit));
  return folder_ / "snapshots" / commit;
}

std::optional<std::string> HubCache::commitOf(const std::string &revision) const {
  if (isHash(revision))
    return revision;
  const Result<std::string> text = readFile(folder_ / "refs" / revision, 128);
  const std::string commit = text.ok() ? text->substr(0, text->find_first_of(" \r\n")) : "";
  return isHash(commit) ? std::optional(commit) : std::nullopt;
}

Status HubCache::setCommit(const std::string &revision, const std::string &commit) const {
  if (commitOf(revision) == commit)
    return {};
  const fs::path path = folder_ / "refs" / revision;
  LLMC_TRY(makeFolderFor(path));
  return writeFileAtomically(path, commit);
}

Status HubCache::add(const std::string &commit, const std::string &file, const std::string &etag,
                     const std::function<Status(const fs::path &)> &complete) const {
  assert(staysInside(file) && staysInside(etag));
  LLMC_ASSIGN(const Lock held, lock(locks_ / (etag + ".lock")));
  const fs::path blob = folder_ / "blobs" / etag;
  if (std::error_code error; !fs::exists(blob, error)) {
    const fs::path partial = blob.string() + ".incomplete";
    LLMC_TRY(makeFolderFor(blob));
    LLMC_TRY(complete(partial));
    fs::rename(partial, blob, error);
    LLMC_TRY(check(error, blob));
  }
  return link(blob, snapshot(commit) / file);
}

} // namespace llmc
