// `llmc inspect`: what an artifact holds. It needs no device and no weights.
#pragma once

#include "runtime/artifact/Artifact.h"

namespace llmc {

struct InspectOptions {
  std::string artifact;
  bool json = false;
};

/// Prints one of the reports below to stdout.
Status inspect(const InspectOptions &options);

std::string describeAsText(const Artifact &artifact);
/// One line.
std::string describeAsJson(const Artifact &artifact);

/// The narrowest codes among the weights, if any has codes.
std::optional<DataType> quantizedTypeOf(const Artifact &artifact);
/// Of the cached keys and values.
DataType cacheTypeOf(const Artifact &artifact);

/// By stage.
std::vector<int64_t> firstLayersOf(const Artifact &artifact);

} // namespace llmc
