#include "runtime/executor/CheckpointSearch.h"

#include "runtime/checkpoint/Checkpoint.h"

namespace llmc {
namespace fs = std::filesystem;

fs::path findCheckpoint(const CheckpointReference &reference, const fs::path &artifactPath) {
  std::error_code ignored;
  std::vector<fs::path> places;
  if (!reference.relativePath.empty()) {
    // An artifact that is a link may have its checkpoint beside either end.
    for (const fs::path &artifact :
         {fs::weakly_canonical(fs::absolute(artifactPath, ignored), ignored),
          fs::absolute(artifactPath, ignored)}) {
      const fs::path place = artifact.parent_path() / reference.relativePath;
      // A file's own name is kept: in a hub cache it is a link to a blob in another folder.
      places.push_back(fs::is_directory(place, ignored) ? fs::canonical(place, ignored) : place);
    }
  }
  if (!reference.absolutePath.empty())
    places.emplace_back(reference.absolutePath);

  for (const fs::path &place : places)
    if (fs::is_regular_file(place, ignored) || Checkpoint::isIn(place))
      return place;
  for (const fs::path &place : places)
    if (fs::exists(place / "config.json", ignored))
      return place;
  return {};
}

WeightLocation locateWeights(const Artifact &artifact, const fs::path &artifactPath,
                             const fs::path &named, bool random) {
  if (!named.empty())
    return {named, random};
  return {findCheckpoint(artifact.checkpoint, artifactPath), random || artifact.randomWeights};
}

} // namespace llmc
