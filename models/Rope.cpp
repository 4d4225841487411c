// A frequency's last bit is a hundredth of a radian at position 100,000, so these formulas round
// to f32 after the same steps as transformers does.
#include "models/Rope.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#pragma STDC FP_CONTRACT OFF

namespace llmc::models {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

/// The positions that each pair takes to turn by a radian.
std::vector<float> timescales(double theta, int64_t columns) {
  std::vector<float> result;
  for (int64_t column = 0; column < columns; column += 2) {
    const double exponent = float(column) / float(columns);
    result.push_back(float(std::pow(double(float(theta)), exponent)));
  }
  return result;
}

Rope linear(double theta, int64_t columns, double factor) {
  Rope rope;
  for (const float timescale : timescales(theta, columns))
    rope.frequencies.push_back(1 / timescale / float(factor));
  return rope;
}

/// Slows the long waves by `factor`, keeps the short ones, and blends those between.
Rope llama3(Config &scaling, double theta, int64_t columns, double context) {
  const auto factor = float(scaling.positive("factor", std::nullopt));
  const double low = scaling.positive("low_freq_factor", std::nullopt);
  const double high = scaling.positive("high_freq_factor", std::nullopt);
  if (high < low)
    scaling.refuse("high_freq_factor", fmt::format("it is below low_freq_factor, {}", low));

  Rope rope = linear(theta, columns, 1);
  for (float &frequency : rope.frequencies) {
    const float wavelength = 1 / frequency * float(kTurn);
    if (wavelength > float(context / low)) {
      frequency /= factor;
    } else if (wavelength >= float(context / high)) {
      const float kept = (1 / wavelength * float(context) - float(low)) / float(high - low);
      frequency = (1 - kept) * frequency / factor + kept * frequency;
    }
  }
  return rope;
}

/// To YaRN's settings, 0 is another way to say unset.
double yarnSetting(Config &scaling, std::string_view key, double fallback) {
  return scaling.isSet(key) ? scaling.positive(key, std::nullopt) : fallback;
}

double yarnMagnitude(Config &scaling, double factor) {
  const auto grow = [&](double rate) {
    return factor <= 1 ? 1 : 0.1 * rate * std::log(factor) + 1;
  };
  const double rate = yarnSetting(scaling, "mscale", 0);
  const double commonRate = yarnSetting(scaling, "mscale_all_dim", 0);
  return scaling.optionalPositive("attention_factor")
      .value_or(rate > 0 && commonRate > 0 ? grow(rate) / grow(commonRate) : grow(1));
}

/// Blends along a ramp, from the pair that turns beta_fast times in the original context to the one
/// that turns beta_slow times.
Rope yarn(Config &scaling, double theta, int64_t columns, double context, double factor) {
  const auto pairTurning = [&](double turns) {
    return double(columns) * std::log(context / (turns * kTurn)) / (2 * std::log(theta));
  };
  double first = pairTurning(yarnSetting(scaling, "beta_fast", 32));
  double last = pairTurning(yarnSetting(scaling, "beta_slow", 1));
  if (scaling.flag("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, double(columns - 1));
  const auto length = float(first == last ? 0.001 : last - first);
  scaling.ignore("finetuned");

  Rope rope{.magnitude = yarnMagnitude(scaling, factor)};
  for (const float timescale : timescales(theta, columns)) {
    const auto pair = float(rope.frequencies.size());
    const float kept = 1 - std::clamp((pair - float(first)) / length, 0.0F, 1.0F);
    rope.frequencies.push_back(1 / (float(factor) * timescale) * (1 - kept) + 1 / timescale * kept);
  }
  return rope;
}

constexpr std::string_view kPartial = "partial_rotary_factor";

/// transformers rotates whole heads in these families. It ignores another share with the default
/// kind, and fails with the rest. `owner` is the object that holds the share, if any does.
void checkRotatedShare(Config &owner, bool isScaled) {
  if (owner.optionalPositive(kPartial).value_or(1) == 1)
    return;
  if (isScaled)
    owner.refuse(kPartial, "this family rotates whole heads, and transformers cannot run it");
  else
    owner.warn(kPartial, "ignored, as this family rotates whole heads");
}

/// Model cards have their readers add a scaling and leave max_position_embeddings as it was.
void extendTo(double positions, Decoder &decoder) {
  decoder.maxPositions =
      std::max(decoder.maxPositions, int64_t(std::min(positions, double(kMaxPositions))));
}

Rope scaled(Config &config, Config &scaling, double theta, int64_t columns, Decoder &decoder) {
  // Files that transformers has rewritten keep the older key beside the newer, which wins.
  scaling.ignore("type");
  const std::string_view kindKey = scaling.isSet("rope_type") ? "rope_type" : "type";
  const std::string kind = scaling.optionalText(kindKey).value_or("default");
  config.ignore(kPartial);
  checkRotatedShare(scaling.isSet(kPartial) ? scaling : config, kind != "default");

  constexpr std::string_view kContext = "original_max_position_embeddings";
  const auto inner = scaling.optionalSize(kContext, std::nullopt, kMaxPositions);
  const auto context =
      double(config.optionalSize(kContext, inner, kMaxPositions).value_or(decoder.maxPositions));

  if (kind == "linear") {
    const double factor = scaling.positive("factor", std::nullopt);
    extendTo(context * factor, decoder);
    return linear(theta, columns, factor);
  }
  if (kind == "llama3")
    return llama3(scaling, theta, columns, context);
  if (kind == "yarn") {
    const double factor =
        scaling.optionalPositive("factor").value_or(double(decoder.maxPositions) / context);
    extendTo(context * factor, decoder);
    return yarn(scaling, theta, columns, context, factor);
  }
  if (kind != "default")
    scaling.refuse(kindKey, "the kinds of RoPE are default, linear, llama3 and yarn");
  return linear(theta, columns, 1);
}

} // namespace

void readRope(Config &config, int64_t headSize, double defaultTheta, Decoder &decoder) {
  if (headSize % 2)
    config.refuse("head_dim", fmt::format("RoPE needs an even head size, not {}", headSize));
  std::optional<Config> newer = config.optionalObject("rope_parameters");
  std::optional<Config> older = config.optionalObject("rope_scaling");
  double theta = config.optionalPositive("rope_theta").value_or(defaultTheta);
  if (!older && !newer) {
    checkRotatedShare(config, false);
    decoder.rope = linear(theta, headSize, 1);
    return;
  }

  Config &scaling = older ? *older : *newer;
  theta = scaling.optionalPositive("rope_theta").value_or(theta);
  const Rope &rope = decoder.rope.emplace(scaled(config, scaling, theta, headSize, decoder));
  if (older && newer && newer->optionalPositive("rope_theta").value_or(theta) != theta)
    newer->refuse("rope_theta",
                  fmt::format("transformers lets rope_scaling replace all of rope_parameters, and "
                              "would use {}; put the scaling into rope_parameters",
                              theta));

  for (const std::string &key : scaling.unreadKeys())
    scaling.refuse(key, "this kind of RoPE has no such setting");
  const auto fitsFloat = [](double value) {
    return std::abs(value) <= std::numeric_limits<float>::max();
  };
  if (!std::ranges::all_of(rope.frequencies, fitsFloat) || !fitsFloat(rope.magnitude))
    config.refuse(older ? "rope_scaling" : "rope_parameters", "it gives no finite rotation");
}

} // namespace llmc::models
