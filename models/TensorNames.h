// The other names under which checkpoints store a tensor.
#pragma once

#include <string>
#include <vector>

namespace llmc::models {

/// One name for every spelling of a tensor. Mixtral's "block_sparse_moe.experts.3.w1.weight" is
/// "mlp.experts.3.gate_proj.weight", as in the other families, and the text model of a multimodal
/// one is named as if it stood alone. Most names stay as they are.
std::string unifiedName(std::string_view name);

/// Whether it belongs to a part that reads images or sound, or predicts further tokens.
bool isBesideTextModel(std::string_view name);

/// transformers 5 keeps a layer's experts in two tensors of [experts, rows, columns]. For those,
/// the projections whose rows one expert has there, in order; for any other name, none.
std::vector<std::string_view> fusedProjections(std::string_view name);

/// The unified name of one expert's matrix within the tensor called `fused`.
std::string expertMatrixName(std::string_view fused, int64_t expert, std::string_view projection);

} // namespace llmc::models
