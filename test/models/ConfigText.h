// Configs written as a model type and a few JSON entries.
#pragma once

#include "models/ReadConfig.h"
#include "test/support/Expect.h"

namespace llmc::models {

inline bool operator==(const Decoder &left, const Decoder &right) {
  return left.maxPositions == right.maxPositions && graphOf(left) == graphOf(right);
}

inline Result<ParsedConfig> parse(std::string_view family, std::string_view entries = "") {
  return parseConfig(
      fmt::format(R"({{"model_type": "{}"{}{}}})", family, entries.empty() ? "" : ",", entries));
}

/// Throws, which fails the test, if the config is refused.
inline Decoder read(std::string_view family, std::string_view entries = "") {
  Result<ParsedConfig> parsed = parse(family, entries);
  if (!parsed.ok())
    throw std::runtime_error(parsed.status().message());
  return parsed->decoder;
}

} // namespace llmc::models
