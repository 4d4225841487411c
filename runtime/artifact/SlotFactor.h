// An artifact that serves adapters has numbered slots for them. Its LoRA factors are stacks with a
// matrix for each slot, named as "llmc.slot.2.A.model.layers.0.self_attn.q_proj".
#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace llmc {

inline constexpr std::string_view kSlotPrefix = "llmc.slot.";

struct SlotFactor {
  size_t slot = 0;
  bool isA = false; ///< [rank, inputs]. B is [outputs, rank], and has the scale multiplied in.
  std::string_view module;

  /// Nothing for the name of any other tensor.
  static std::optional<SlotFactor> parse(std::string_view tensor) {
    if (!tensor.starts_with(kSlotPrefix))
      return std::nullopt;
    size_t slot = 0;
    const std::string_view rest(
        std::from_chars(tensor.begin() + kSlotPrefix.size(), tensor.end(), slot).ptr, tensor.end());
    if (!rest.starts_with(".A.") && !rest.starts_with(".B."))
      return std::nullopt;
    return SlotFactor{slot, rest[1] == 'A', rest.substr(3)};
  }
};

} // namespace llmc
