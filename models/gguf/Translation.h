// What the readers of a GGUF file's metadata share.
#pragma once

#include "models/Config.h"
#include "models/gguf/GgufConfig.h"

#include <span>

namespace llmc::models::gguf {

inline constexpr char kKeyValueHeads[] = "attention.head_count_kv",
                      kWindow[] = "attention.sliding_window";

/// `in` has the architecture's keys, without its name.
struct Translation {
  const GgufContents &contents;
  Config &in;
  Json &out;
  int64_t layers = 0, hidden = 0, heads = 0, headSize = 0;
  int64_t rotated = 0, valueSize = 0; ///< A family that allows for them sets them to `headSize`.

  bool has(const std::string &tensor) const { return contents.shapes.contains(tensor); }
  /// 0 if the layer has no dense MLP.
  int64_t mlpWidth(int64_t layer) const {
    const auto down = contents.shapes.find(fmt::format("blk.{}.ffn_down.weight", layer));
    return down == contents.shapes.end() ? 0 : down->second.back();
  }
  int64_t required(std::string_view key, int64_t limit) const {
    if (!in.has(key))
      in.refuse(key, "the model needs it");
    return in.size(key, 1, limit);
  }
  void copyPositive(std::string_view key, Json &to, const char *name) const {
    if (in.isSet(key))
      to[name] = in.positive(key, std::nullopt);
  }
};

/// `part / whole`, for readers that multiply it by `whole` and round down.
double shareOf(int64_t part, int64_t whole);

/// As "rope_parameters".
Json readRope(const Translation &t);

struct Architecture {
  std::string_view name, modelType;
  /// Adds to the keys that all families have.
  void (*read)(Translation &) = [](Translation &) {};
  bool hasHeadsByLayer = false; ///< It reads kKeyValueHeads itself, as a list.
  std::string_view epsilonKey = "attention.layer_norm_rms_epsilon";
};

std::span<const Architecture> architectures();

} // namespace llmc::models::gguf
