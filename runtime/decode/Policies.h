// The decode policies, for requests that makePolicy() has checked.
#pragma once

#include "runtime/decode/DecodePolicy.h"

namespace llmc {

/// Greedy search too.
std::unique_ptr<DecodePolicy> makeBeamPolicy(Request request, const Artifact &artifact);
std::unique_ptr<DecodePolicy> makeScoringPolicy(Request request);

} // namespace llmc
