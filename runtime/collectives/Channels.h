// Finds the collectives in an artifact's programs.
#pragma once

#include "runtime/artifact/Artifact.h"
#include "runtime/collectives/CollectiveCall.h"

namespace llmc {

/// Refuses a collective whose arguments make no sense on the artifact's mesh.
Result<ChannelUses> channelsOf(const Artifact &artifact, Use use);

} // namespace llmc
