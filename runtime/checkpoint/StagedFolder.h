// An output folder that appears whole or not at all.
#pragma once

#include "runtime/base/Status.h"

#include <filesystem>
#include <memory>

namespace llmc {

class StagedFolder {
public:
  /// Makes an empty folder beside `destination`, and any parents that are missing. If it is to
  /// replace a folder, only this user can enter it until then.
  static Result<std::unique_ptr<StagedFolder>> create(const std::filesystem::path &destination);
  StagedFolder(const StagedFolder &) = delete;
  StagedFolder &operator=(const StagedFolder &) = delete;
  /// Removes what was not committed.
  ~StagedFolder();

  /// Where to write.
  const std::filesystem::path &path() const { return path_; }
  /// Gives the folder its final name in one step. A folder that had the name is deleted with all
  /// that it holds, so the caller first makes sure that the user wants that. The new folder,
  /// and each file that has a namesake in the old one, keeps the old permissions.
  Status commit();

private:
  StagedFolder(std::filesystem::path path, std::filesystem::path destination)
      : path_(std::move(path)), destination_(std::move(destination)) {}

  std::filesystem::path path_, destination_;
};

/// The absolute path, with links followed, of a folder that can be replaced. Makes its parents.
Result<std::filesystem::path> prepareDestination(const std::filesystem::path &destination);

/// Whether `inner` is `outer` or lies below it, once links are followed. Neither need exist.
bool liesWithin(const std::filesystem::path &inner, const std::filesystem::path &outer);

} // namespace llmc
