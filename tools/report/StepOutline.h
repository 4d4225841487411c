// One step of a program as people read it: by scope, with equal layers folded into one.
#pragma once

#include "runtime/artifact/Artifact.h"

namespace llmc {

struct StepOutline {
  struct Entry {
    std::string scope; ///< What follows the layer's number, or the whole scope outside a layer.
    std::string name;  ///< The routine's, or what a copy or an event does.
    std::vector<std::string> kernels;
    int32_t routine = -1; ///< Tells apart routines of one name.
    bool operator==(const Entry &) const = default;
  };
  /// Commands that run once in each of `layers`, or just once if there are none.
  struct Group {
    std::string stem; ///< "layers" for the scope "layers.3.mlp".
    std::vector<int64_t> layers;
    std::vector<Entry> entries;
  };

  std::vector<Group> groups;
  int64_t launches = 0; ///< Kernel launches and library calls on the device.
};

/// Those of a train step, or without one of a decode step, on all stages.
std::vector<const Program *> programsOfStep(const Artifact &artifact);

/// The train program and the update of an artifact that trains, or else decode, at the largest
/// sizes. Placement's copies and updates differ from layer to layer, and have no entries.
StepOutline outlineLargestStep(const Artifact &artifact);

std::vector<std::string> kernelsOf(const Variant &variant);

} // namespace llmc
