// The one place that picks a device. A program that brings its own links neither of ours.
#include "runtime/executor/Executor.h"

namespace llmc {

Result<std::unique_ptr<Executor>> loadExecutor(const std::filesystem::path &artifactPath,
                                               const LoadOptions &options) {
  LLMC_ASSIGN(Artifact artifact, readArtifact(artifactPath));
  LLMC_ASSIGN(const Ranks ranks, Ranks::join(artifact.mesh).within(artifactPath.string()));
  auto device = artifact.target == Target::Cuda ? openCudaDevice(ranks)
                                                : openCpuDevice(options.threads, ranks);
  if (!device.ok())
    return device.status().within(artifactPath.string());
  return loadExecutor(std::move(artifact), *std::move(device), artifactPath, options);
}

} // namespace llmc
