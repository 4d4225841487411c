// What /metrics reports, in Prometheus's text format. The names are vLLM's, under llmc's prefix.
#pragma once

#include "runtime/engine/Event.h"

#include <map>

namespace llmc::server {

class Histogram {
public:
  /// Its buckets go up by 1, 2.5 and 5 in each power of ten.
  Histogram(double least, double most);

  void add(double value);
  std::string text(std::string_view name, std::string_view help) const;

private:
  std::vector<double> bounds_;
  std::vector<int64_t> counts_; ///< For each bound, and last for what is above them all.
  double sum_ = 0;
};

struct Metrics {
  int64_t promptTokens = 0, cachedTokens = 0, generatedTokens = 0;
  DraftCounts drafts;
  std::map<std::string_view, int64_t> endings; ///< By their reason.
  Histogram firstToken{1e-3, 1e3}, betweenTokens{1e-3, 1e2}, wholeRequest{1e-2, 1e4};
  Histogram promptLengths{1, 1e6}, answerLengths{1, 1e6};

  /// `open` counts the sequences that are running or waiting.
  std::string text(const EngineLoad &load, int64_t open) const;
};

} // namespace llmc::server
