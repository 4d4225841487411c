// An artifact that serves adapters has numbered slots for them. Its LoRA factors are stacks with a
// matrix for each slot, named as "llmc.slot.2.A.model.layers.0.self_attn.q_proj".
//
// The stack for a layer's experts has a matrix for each slot and expert, and their count in its
// path. So "llmc.slot.19.B.model.layers.0.mlp.experts.8.up_proj" is for slot 2 and expert 3.
#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace llmc {

inline constexpr std::string_view kSlotPrefix = "llmc.slot.";

struct SlotFactor {
  size_t matrix = 0;
  bool isA = false; ///< [rank, inputs]. B is [outputs, rank], and has the scale multiplied in.
  std::string_view module;

  /// Nothing for the name of any other tensor.
  static std::optional<SlotFactor> parse(std::string_view tensor) {
    if (!tensor.starts_with(kSlotPrefix))
      return std::nullopt;
    size_t matrix = 0;
    const std::string_view rest(
        std::from_chars(tensor.begin() + kSlotPrefix.size(), tensor.end(), matrix).ptr,
        tensor.end());
    if (!rest.starts_with(".A.") && !rest.starts_with(".B."))
      return std::nullopt;
    return SlotFactor{matrix, rest[1] == 'A', rest.substr(3)};
  }
};

} // namespace llmc
