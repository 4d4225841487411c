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

/// Only the first `share` of the pairs turn, each as it would in a whole head.
Rope proportional(double theta, int64_t columns, double share, double factor) {
  Rope rope = linear(theta, columns, factor);
  std::fill(rope.frequencies.begin() + int64_t(share * double(columns) / 2), rope.frequencies.end(),
            0);
  return rope;
}

/// Slows each pair by a factor of its own, from one list up to the original context and from
/// another beyond.
Rope longRope(Config &scaling, double theta, int64_t columns, double context, double factor) {
  const auto slowedBy = [&](std::string_view key) {
    std::vector<float> frequencies = timescales(theta, columns);
    const std::vector<double> factors = scaling.positives(key, frequencies.size());
    for (size_t pair = 0; pair < frequencies.size(); ++pair)
      frequencies[pair] = 1 / (float(factors[pair]) * frequencies[pair]);
    return frequencies;
  };
  const double magnitude = factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(context));
  return {slowedBy("short_factor"),
          scaling.optionalPositive("attention_factor").value_or(magnitude), slowedBy("long_factor"),
          int64_t(context)};
}

constexpr std::string_view kPartial = "partial_rotary_factor";

/// Of each head. Where transformers rotates whole ones, it ignores another share with the default
/// kind, and fails with the rest. `owner` is the object that holds the share, if any does.
double readShare(Config &owner, std::optional<double> fallback, bool isScaled) {
  const double share = owner.optionalPositive(kPartial).value_or(fallback.value_or(1));
  if (share == 1 || (fallback && share < 1))
    return share;
  if (fallback)
    owner.refuse(kPartial, "it must be at most 1");
  else if (isScaled)
    owner.refuse(kPartial, "this family rotates whole heads, and transformers cannot run it");
  else
    owner.warn(kPartial, "ignored, as this family rotates whole heads");
  return 1;
}

int64_t rotatedColumns(Config &owner, int64_t headSize, double share) {
  const auto columns = int64_t(double(headSize) * share);
  if (columns % 2 || columns == 0)
    owner.refuse(share == 1 ? "head_dim" : kPartial,
                 fmt::format("RoPE needs an even {}, not {}",
                             share == 1 ? "head size" : "number of channels", columns));
  return std::max<int64_t>(columns, 2);
}

/// Model cards have their readers add a scaling and leave max_position_embeddings as it was.
void extendTo(double positions, int64_t &maxPositions) {
  maxPositions = std::max(maxPositions, int64_t(std::min(positions, double(kMaxPositions))));
}

Rope scaled(Config &config, Config &scaling, int64_t headSize, const RopeRules &rules,
            int64_t &maxPositions) {
  // Files that transformers has rewritten keep the older key beside the newer, which wins.
  scaling.ignore("type");
  const std::string_view kindKey = scaling.isSet("rope_type") ? "rope_type" : "type";
  const std::string kind = scaling.optionalText(kindKey).value_or("default");
  const double theta = rules.theta;
  config.ignore(kPartial);
  Config &owner = scaling.isSet(kPartial) ? scaling : config;
  if (kind == "proportional")
    return proportional(theta, rotatedColumns(config, headSize, 1), readShare(owner, 1, true),
                        scaling.positive("factor", 1));
  const double share = readShare(owner, rules.share, kind != "default");
  const int64_t columns = rotatedColumns(share == 1 ? config : owner, headSize, share);

  constexpr std::string_view kContext = "original_max_position_embeddings";
  const auto inner = scaling.optionalSize(kContext, std::nullopt, kMaxPositions);
  const auto context =
      double(config.optionalSize(kContext, inner, kMaxPositions).value_or(maxPositions));
  const auto anyFactor = [&] {
    return scaling.optionalPositive("factor").value_or(double(maxPositions) / context);
  };

  if (kind == "longrope" || (rules.scalesAsLongRope && (kind == "su" || kind == "yarn")))
    return longRope(scaling, theta, columns, context, anyFactor());
  if (kind == "linear") {
    const double factor = scaling.positive("factor", std::nullopt);
    extendTo(context * factor, maxPositions);
    return linear(theta, columns, factor);
  }
  if (kind == "llama3")
    return llama3(scaling, theta, columns, context);
  if (kind == "yarn") {
    const double factor = anyFactor();
    extendTo(context * factor, maxPositions);
    return yarn(scaling, theta, columns, context, factor);
  }
  if (kind != "default")
    scaling.refuse(
        kindKey, "the kinds of RoPE are default, linear, proportional, longrope, llama3 and yarn");
  return linear(theta, columns, 1);
}

/// `older` holds over `newer`, and either may be absent.
Rope fromObjects(Config &config, std::optional<Config> older, std::optional<Config> newer,
                 int64_t headSize, RopeRules rules, int64_t &maxPositions) {
  if (!older && !newer)
    return linear(rules.theta,
                  rotatedColumns(config, headSize, readShare(config, rules.share, false)), 1);

  Config &scaling = older ? *older : *newer;
  rules.theta = scaling.optionalPositive("rope_theta").value_or(rules.theta);
  Rope rope = scaled(config, scaling, headSize, rules, maxPositions);
  if (older && newer && newer->optionalPositive("rope_theta").value_or(rules.theta) != rules.theta)
    newer->refuse("rope_theta",
                  fmt::format("transformers lets rope_scaling replace all of rope_parameters, and "
                              "would use {}; put the scaling into rope_parameters",
                              rules.theta));

  for (const std::string &key : scaling.unreadKeys())
    if (std::ranges::count(rules.ownKeys, key) == 0)
      scaling.refuse(key, "this kind of RoPE has no such setting");
  const auto fitsFloat = [](double value) {
    return std::abs(value) <= std::numeric_limits<float>::max();
  };
  if (!std::ranges::all_of(rope.frequencies, fitsFloat) ||
      !std::ranges::all_of(rope.longFrequencies, fitsFloat) || !fitsFloat(rope.magnitude))
    config.refuse(older ? "rope_scaling" : "rope_parameters", "it gives no finite rotation");
  return rope;
}

} // namespace

Rope readRope(Config &config, int64_t headSize, const RopeRules &rules, int64_t &maxPositions) {
  RopeRules stated = rules;
  stated.theta = config.optionalPositive("rope_theta").value_or(rules.theta);
  const std::optional<Config> newer = config.optionalObject("rope_parameters");
  return fromObjects(config, config.optionalObject("rope_scaling"), newer, headSize, stated,
                     maxPositions);
}

Rope readRopeOfLayers(Config &config, bool slides, int64_t headSize, std::string_view thetaKey,
                      double defaultTheta, int64_t maxPositions) {
  RopeRules rules{config.optionalPositive(thetaKey).value_or(defaultTheta)};
  std::optional<Config> byType = config.optionalObject("rope_parameters"), own;
  if (byType) {
    own = byType->optionalObject(slides ? "sliding_attention" : "full_attention");
    byType->ignore(slides ? "full_attention" : "sliding_attention");
    for (const std::string &key : byType->unreadKeys())
      byType->refuse(key,
                     "this family has an entry for full_attention, and one for sliding_attention");
  }
  if (own)
    rules.theta = own->optionalPositive("rope_theta").value_or(rules.theta);
  const std::optional<Config> older = config.optionalObject("rope_scaling");
  return fromObjects(config, slides ? std::nullopt : older, own, headSize, rules, maxPositions);
}

} // namespace llmc::models
