#include "models/TensorNames.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

namespace llmc::models {

std::string currentName(std::string_view name) {
  constexpr std::string_view kMixtralBlock = ".block_sparse_moe.";
  constexpr std::pair<std::string_view, std::string_view> kMixtralEndings[] = {
      {".w1.weight", ".gate_proj.weight"},
      {".w2.weight", ".down_proj.weight"},
      {".w3.weight", ".up_proj.weight"}};
  std::string current(name);
  if (const size_t at = current.find(kMixtralBlock); at != std::string::npos)
    current.replace(at, kMixtralBlock.size(), ".mlp.");
  if (current.find(".mlp.experts.") != std::string::npos)
    for (const auto &[ending, replacement] : kMixtralEndings)
      if (current.ends_with(ending))
        current.replace(current.size() - ending.size(), ending.size(), replacement);
  return current;
}

std::string unifiedName(std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> kWrappedStarts[] = {
      {"model.language_model.", "model."},
      {"language_model.model.", "model."},
      {"language_model.lm_head.", "lm_head."}};
  std::string unified = currentName(name);
  for (const auto &[start, replacement] : kWrappedStarts)
    if (name.starts_with(start))
      unified.replace(0, start.size(), replacement);
  return unified;
}

bool isBareRouter(std::string_view module) {
  const std::string current = currentName(module);
  return current.ends_with(".mlp.gate") || current.ends_with(".mlp.router");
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

std::optional<ExpertMatrix> ExpertMatrix::parse(std::string_view path) {
  constexpr std::string_view kList = ".experts.", kEnding = ".weight";
  std::string name = currentName(std::string(path).append(kEnding));
  name.resize(name.size() - kEnding.size());
  const size_t list = name.rfind(kList), last = name.rfind('.');
  if (list == std::string::npos || name.find('.', list + kList.size()) != last)
    return std::nullopt;
  const size_t expert = list + kList.size();
  ExpertMatrix matrix{name.substr(0, expert - 1), name.substr(expert, last - expert),
                      name.substr(last + 1)};
  return fusedProjections(matrix.fusedName()).empty() ? std::nullopt : std::optional(matrix);
}

int64_t ExpertMatrix::number() const {
  int64_t value = 0;
  std::from_chars(expert.data(), expert.data() + expert.size(), value);
  return value;
}

ExpertMatrix ExpertMatrix::whole() const {
  const bool isHalf = projection == "gate_proj" || projection == "up_proj";
  return {list, expert, isHalf ? "gate_up_proj" : projection};
}

} // namespace llmc::models
