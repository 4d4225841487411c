// Brings an artifact of release 0.1.0 up to date. No other code knows format 1.
#pragma once

#include "runtime/artifact/Schema.h"

namespace llmc {

/// `artifact` has what the two formats share, as read from `stored` and not yet validated.
void migrateFormat1(const schema::Artifact &stored, Artifact &artifact);

} // namespace llmc
