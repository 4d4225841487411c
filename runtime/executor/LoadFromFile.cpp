// The one place that picks a device. A program that brings its own links neither of ours.
#include "runtime/executor/Executor.h"

namespace llmc {
namespace {

/// A stale copy on one host would otherwise give wrong answers, or a stall.
Status checkAllRanksHave(const Artifact &artifact, const Ranks &ranks) {
  if (ranks.count() == 1)
    return {};
  const size_t own = std::hash<std::string>()(serializeArtifact(artifact));
  size_t first = own;
  ranks.broadcast(ranks.all(), std::as_writable_bytes(std::span(&first, 1)));
  return ranks.agree(own == first ? Status() : fail("its artifact differs from rank 0's"));
}

} // namespace

Result<std::unique_ptr<Executor>> loadExecutor(const std::filesystem::path &artifactPath,
                                               const LoadOptions &options) {
  LLMC_ASSIGN(Artifact artifact, readArtifact(artifactPath));
  LLMC_ASSIGN(const Ranks ranks, Ranks::join(artifact.mesh).within(artifactPath.string()));
  LLMC_TRY(checkAllRanksHave(artifact, ranks).within(artifactPath.string()));
  auto device = artifact.target == Target::Cuda
                    ? openCudaDevice(ranks)
                    : openCpuDevice(options.threads, ranks, options.sibling);
  if (!device.ok())
    return device.status().within(artifactPath.string());
  return loadExecutor(std::move(artifact), *std::move(device), artifactPath, options);
}

} // namespace llmc
