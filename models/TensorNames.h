// The other names under which checkpoints store a tensor.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace llmc::models {

/// One name for every spelling of a tensor. Mixtral's "block_sparse_moe.experts.3.w1.weight" is
/// "mlp.experts.3.gate_proj.weight", as in the other families, and the text model of a multimodal
/// one is named as if it stood alone. Most names stay as they are.
std::string unifiedName(std::string_view name);

/// The same, but with a multimodal model's wrapper kept: the name as transformers 5 has it.
std::string currentName(std::string_view name);

/// Whether transformers keeps the matrix of this module as a bare parameter of a router.
bool isBareRouter(std::string_view module);

/// Whether it belongs to a part that reads images or sound, or predicts further tokens.
bool isBesideTextModel(std::string_view name);

/// transformers 5 keeps a layer's experts in two tensors of [experts, rows, columns]. For those,
/// the projections whose rows one expert has there, in order; for any other name, none.
std::vector<std::string_view> fusedProjections(std::string_view name);

/// The unified name of one expert's matrix within the tensor called `fused`.
std::string expertMatrixName(std::string_view fused, int64_t expert, std::string_view projection);

/// A path such as "model.layers.0.mlp.experts.3.up_proj", in its parts.
struct ExpertMatrix {
  std::string list;       ///< "model.layers.0.mlp.experts"
  std::string expert;     ///< "3", or a placeholder.
  std::string projection; ///< gate_proj, up_proj, gate_up_proj for both, or down_proj.

  /// Nothing for any other path. It takes Mixtral's names too.
  static std::optional<ExpertMatrix> parse(std::string_view path);

  std::string path() const { return list + "." + expert + "." + projection; }
  int64_t number() const;
  /// The same expert's whole matrix in the fused tensor, and that tensor's name.
  ExpertMatrix whole() const;
  std::string fusedName() const { return list + "." + whole().projection; }
  /// Its rows are part number part() of parts() equal ones of that matrix.
  int64_t part() const { return projection == "up_proj" ? 1 : 0; }
  int64_t parts() const { return projection == whole().projection ? 1 : 2; }
};

} // namespace llmc::models
