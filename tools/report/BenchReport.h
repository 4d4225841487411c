// What a benchmark measured, and the figures that follow from it.
#pragma once

#include "runtime/decode/Request.h"
#include "runtime/executor/Executor.h"
#include "tools/report/Profile.h"

namespace llmc {

struct ServingWorkload {
  struct Lengths {
    int64_t prompt, answer;
  };

  int64_t batch = 1;                       ///< Requests at a time.
  int64_t promptLength = 1, newTokens = 1; ///< The most.
  int64_t shortestPrompt = 0;              ///< 0 if all have the same lengths.
  std::vector<Lengths> requests;
};

/// Steps that hold any prompt token.
struct PrefillTotals {
  int64_t promptTokens = 0;
  double seconds = 0;
};

/// The steps without prompt tokens that ran the most sequences. While prompts are still being read,
/// earlier requests get ahead, so they also end sooner; the thinner steps after that are left out.
struct DecodeTotals {
  int64_t sequences = 0; ///< In each step.
  int64_t steps = 0, attendedPositions = 0;
  double seconds = 0;
  DraftCounts drafts;
};

struct Measurements {
  ServingWorkload workload;
  GenerationSettings settings;
  bool randomWeights = false, speculates = false;
  PrefillTotals prefill;
  DecodeTotals decode;
  /// Over all steps: those that only decode, the sequences in each, and those sequences' lengths.
  int64_t decodeSteps = 0, runs = 0, attendedPositions = 0;
  double totalSeconds = 0, loadSeconds = 0;
  Traffic trafficBefore, trafficAfter;
  Roofline roofline; ///< Of one rank.
  Profile profile;
  int64_t peakResidentBytes = 0;
};

/// A table, or one line of JSON.
std::string formatBenchReport(const Measurements &measured, Executor &executor, bool json);

} // namespace llmc
