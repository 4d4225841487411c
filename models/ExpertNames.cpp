#include "models/ExpertNames.h"

#include <fmt/core.h>

namespace llmc::models {

std::string unifiedName(std::string_view name) {
  constexpr std::string_view kMixtralBlock = ".block_sparse_moe.";
  constexpr std::pair<std::string_view, std::string_view> kMixtralEndings[] = {
      {".w1.weight", ".gate_proj.weight"},
      {".w2.weight", ".down_proj.weight"},
      {".w3.weight", ".up_proj.weight"}};
  std::string unified(name);
  if (const size_t at = unified.find(kMixtralBlock); at != std::string::npos)
    unified.replace(at, kMixtralBlock.size(), ".mlp.");
  if (unified.find(".mlp.experts.") != std::string::npos)
    for (const auto &[ending, replacement] : kMixtralEndings)
      if (unified.ends_with(ending))
        unified.replace(unified.size() - ending.size(), ending.size(), replacement);
  return unified;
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
