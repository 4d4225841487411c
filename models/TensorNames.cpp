#include "models/TensorNames.h"

#include <fmt/core.h>

#include <algorithm>

namespace llmc::models {

std::string unifiedName(std::string_view name) {
  constexpr std::string_view kMixtralBlock = ".block_sparse_moe.";
  constexpr std::pair<std::string_view, std::string_view> kMixtralEndings[] = {
      {".w1.weight", ".gate_proj.weight"},
      {".w2.weight", ".down_proj.weight"},
      {".w3.weight", ".up_proj.weight"}};
  constexpr std::pair<std::string_view, std::string_view> kWrappedStarts[] = {
      {"model.language_model.", "model."},
      {"language_model.model.", "model."},
      {"language_model.lm_head.", "lm_head."}};
  std::string unified(name);
  for (const auto &[start, replacement] : kWrappedStarts)
    if (name.starts_with(start))
      unified.replace(0, start.size(), replacement);
  if (const size_t at = unified.find(kMixtralBlock); at != std::string::npos)
    unified.replace(at, kMixtralBlock.size(), ".mlp.");
  if (unified.find(".mlp.experts.") != std::string::npos)
    for (const auto &[ending, replacement] : kMixtralEndings)
      if (unified.ends_with(ending))
        unified.replace(unified.size() - ending.size(), ending.size(), replacement);
  return unified;
}

bool isBesideTextModel(std::string_view name) {
  constexpr std::string_view kBody = "model.";
  constexpr std::string_view kParts[] = {"vision_tower.", "multi_modal_projector.", "embed_vision.",
                                         "audio_tower.",  "embed_audio.",           "visual.",
                                         "mtp."};
  name.remove_prefix(name.starts_with(kBody) ? kBody.size() : 0);
  return std::ranges::any_of(kParts, [&](std::string_view part) { return name.starts_with(part); });
}

std::vector<std::string_view> fusedProjections(std::string_view name) {
  if (name.ends_with(".experts.gate_up_proj"))
    return {"gate_proj", "up_proj"};
  if (name.ends_with(".experts.down_proj"))
    return {"down_proj"};
  return {};
}

std::string expertMatrixName(std::string_view fused, int64_t expert, std::string_view projection) {
  return unifiedName(
      fmt::format("{}.{}.{}.weight", fused.substr(0, fused.rfind('.')), expert, projection));
}

} // namespace llmc::models
