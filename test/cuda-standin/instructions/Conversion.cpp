// cvt, between all integer and float types.
#include "test/cuda-standin/instructions/Reals.h"

#include <cmath>

namespace llmc::standin {
namespace {

uint64_t greatestOf(Type type) { return ~uint64_t{0} >> (64 - type.bits + type.isSigned()); }
int64_t leastOf(Type type) { return type.isSigned() ? ~greatestOf(type) : 0; }

Action integerToInteger(Form &form, Type to, Type from) {
  if (!form.take("sat"))
    return lanewise<uint64_t, uint64_t>(
        form, [=](uint64_t value) { return extend(extend(value, from), to); });
  return lanewise<uint64_t, uint64_t>(form, [=](uint64_t value) -> uint64_t {
    value = extend(value, from);
    if (from.isSigned() && static_cast<int64_t>(value) < 0)
      return std::max<int64_t>(value, leastOf(to));
    return std::min(value, greatestOf(to));
  });
}

Action integerToFloat(Form &form, Type to, Type from) {
  const Limits limits = Limits::take(form);
  return [=, destination = form.operand(0), source = form.operand(1)](Warp &warp) {
    const Lanes<uint64_t> integers = warp.read<uint64_t>(source);
    Lanes<double> values;
    for (int lane = 0; lane < kLanes; ++lane) {
      // Straight to f32, because a double cannot hold every 64-bit integer.
      const auto convert = [&](auto value) {
        return to.bits == 32 ? static_cast<float>(value) : static_cast<double>(value);
      };
      const uint64_t value = extend(integers[lane], from);
      values[lane] = from.isSigned() ? convert(static_cast<int64_t>(value)) : convert(value);
    }
    warp.write(destination, encodeReals(values, to, limits));
  };
}

/// Always saturates.
Action floatToInteger(Form &form, Type to, Type from) {
  const Limits limits = Limits::take(form);
  const uint64_t fromNaN = from.bits == 64 || to.bits == 64 ? extend(1ULL << (to.bits - 1), to) : 0;
  return [=, destination = form.operand(0), source = form.operand(1)](Warp &warp) {
    const Lanes<double> values = readReals(warp, source, from, limits.flushes);
    const double tooGreat = std::ldexp(1.0, to.bits - to.isSigned());
    Lanes<uint64_t> integers;
    for (int lane = 0; lane < kLanes; ++lane) {
      const double whole = std::nearbyint(values[lane]);
      if (std::isnan(whole))
        integers[lane] = fromNaN;
      else if (whole < 0)
        integers[lane] = static_cast<int64_t>(std::max<double>(whole, leastOf(to)));
      else
        integers[lane] = whole < tooGreat ? static_cast<uint64_t>(whole) : greatestOf(to);
    }
    warp.write(destination, integers);
  };
}

/// A packed result has the first source in its upper half.
Action floatToFloat(Form &form, Type to, Type from, bool toWholeNumber) {
  const Limits limits = Limits::take(form);
  if (from.bits == 16 && to.bits == 32 && !limits.any())
    return lanewise<float, uint32_t>(form, [=](uint32_t a) { return widenHalf(a, from.kind); });

  std::vector<Operand> sources;
  for (int index = 1; index <= to.count; ++index)
    sources.push_back(form.operand(index));
  // Here .ftz applies to f32 values alone.
  Limits onResult = limits;
  onResult.flushes &= to.bits == 32;
  return [=, destination = form.operand(0)](Warp &warp) {
    Lanes<uint64_t> packed{};
    for (const Operand &source : sources) {
      Lanes<double> values = readReals(warp, source, from, limits.flushes && from.bits == 32);
      if (toWholeNumber)
        for (double &value : values)
          value = std::nearbyint(value);
      const Lanes<uint64_t> bits = encodeReals(values, to, onResult);
      for (int lane = 0; lane < kLanes; ++lane)
        packed[lane] = packed[lane] << 16 | bits[lane];
    }
    warp.write(destination, packed);
  };
}

/// The bits of the f16 that equals an E4M3.
uint32_t widenE4m3(uint32_t byte) {
  const uint32_t magnitude = byte & 0x7f;
  if (magnitude == 0x7f)
    return 0x7fff;
  // As an f16's highest bits it has 8 too much bias, subnormal or not.
  const float value = widenHalf((byte & 0x80) << 8 | magnitude << 7, Type::Kind::Float) * 256;
  return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
}

} // namespace

Action decodeConversion(Form &form) {
  if (form.name() != "cvt")
    return {};
  if (form.take("e4m3x2")) {
    form.require(form.take("rn") && form.take("f16x2"));
    return lanewise<uint32_t, uint32_t>(
        form, [](uint32_t pair) { return widenE4m3(pair >> 8) << 16 | widenE4m3(pair); });
  }
  const Type to = form.takeType();
  const Type from = form.takeType();
  if (!to.isFloat() && !from.isFloat())
    return integerToInteger(form, to, from);

  const int wholeMode = form.takeOneOf({"rni", "rzi", "rmi", "rpi"});
  const int mode = wholeMode >= 0 ? wholeMode : form.takeOneOf({"rn", "rz", "rm", "rp"});
  if (!from.isFloat())
    return inRoundingMode(mode, integerToFloat(form, to, from));
  if (!to.isFloat())
    return inRoundingMode(mode, floatToInteger(form, to, from));
  return inRoundingMode(mode, floatToFloat(form, to, from, wholeMode >= 0));
}

} // namespace llmc::standin
