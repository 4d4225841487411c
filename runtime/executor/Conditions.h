// One run of a program whose commands have conditions.
#pragma once

#include "runtime/artifact/Artifact.h"

namespace llmc {

/// The commands that `state` admits, ordered as the program orders them, by new events: the fewest
/// that do so. The old ones would pass through streams that have no work left, and pile up there
/// as edges of a graph.
std::vector<Command> admittedCommands(const Program &program, PassState state);

} // namespace llmc
