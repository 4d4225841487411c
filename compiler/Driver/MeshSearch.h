// Lists the meshes of a number of devices, the most promising first.
#pragma once

#include "compiler/Cost/Report/Report.h"

namespace llmc {

/// What rough figures need to know of a model.
struct ModelOutline {
  cost::Report onOneDevice; ///< With one sequence at a time.
  int64_t layers = 1, hiddenSize = 1;
};

struct MeshChoice {
  Mesh mesh;
  std::string layout;
};

/// Every mesh of `devices` ranks that has the axes of `given`, under `tensor` and `fsdp`, or under
/// `layout` unless that is empty. Their order comes from formulas, and only decides which are
/// analysed.
Result<std::vector<MeshChoice>> listMeshes(const ModelOutline &model, int64_t devices,
                                           const Mesh &given, const std::string &layout,
                                           bool mayHaveStages);

} // namespace llmc
