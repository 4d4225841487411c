// The arrays through which the host drives a step.
#pragma once

#include "kernels/abi/Step.h"

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

namespace llmc {

/// What an array holds. T is the step's tokens, S its sequences and P its picks. A batch slot is
/// one of the maxBatch places that a sequence holds from step to step. Elements are i32 and padding
/// is 0, unless they say otherwise.
///
/// Files name a role, so this order is free. It is that of the arrays on the device: first all that
/// the host writes for serving, so that one copy can fill a run of them.
enum class StepRole : uint8_t {
  Tokens,        ///< [T]. A negative value -1 - slot stands for LastTokens[slot].
  Positions,     ///< [T].
  BatchSlots,    ///< [T]. Padding: -1.
  CacheIndices,  ///< [T], by state group: page * kPageSize + offset, where the token is kept.
  Targets,       ///< [T]: the token whose log-probability Score reports.
  Adapters,      ///< [T]: the slot of its request's adapter. Slot 0 is none.
  TokensBefore,  ///< [T]: how many of its sequence's tokens come before it in this step.
  PreviousPages, ///< [T], by state group: the page with its sequence's state before the step.
  NextPages,     ///< [S], by state group: the page for the state after it. Padding: 1.
  Starts,        ///< [S + 1]: each sequence's first token. Padding sequences are empty.
  LastRows,      ///< [S]: each sequence's last token.
  PickRows,      ///< [P]: the tokens after which one is picked. In decode, P is T, in order.
  Settings,      ///< [P] SamplingSettings. Padding: greedy, with batch slot -1.
  BlockTable,    ///< [maxBatch, pagesPerBatchSlot], by state group, kept between steps.
  /// Kept between steps: the bit sets of TokenSets.h, and then [maxBatch, biasesPerBatchSlot]
  /// TokenBias.
  SeenTokens,
  LastTokens,  ///< By batch slot, kept between steps.
  Picked,      ///< Out: [P], or kNotFinite.
  Candidates,  ///< Out: [P, kMaxCandidates] Candidate.
  Logprobs,    ///< Out: [T] f32.
  LossWeights, ///< [T] f32: 1 / the optimizer step's target tokens, or 0 for no loss.
  TokensAfter, ///< [T], in training: how many tokens of its sequence follow it.
  NoiseKeys,   ///< [T]: what its dropout is drawn from. 0 is no dropout.
  TokenShares, ///< [T] f32: 1 / the optimizer step's tokens, in the load-balancing loss.
  /// Out: [2, experts] f32. For each expert, the share of routers that chose it, and then its mean
  /// probability, each summed by TokenShares over this pass of all replicas.
  RouterSums,
  OtherRouterSums, ///< Their total over the optimizer step's other passes.
  LoraScale,       ///< [1] f32.
  Optimizer,       ///< OptimizerSettings.
  Coordinates,     ///< [kMaxPrimeAxes]: this rank's place on each prime axis. Set when loading.
};

inline constexpr std::array<std::string_view, 28> kStepRoleNames = {
    "tokens",       "positions",     "batch_slots",    "cache_indices", "targets",
    "adapters",     "tokens_before", "previous_pages", "next_pages",    "starts",
    "last_rows",    "pick_rows",     "settings",       "block_table",   "seen_tokens",
    "last_tokens",  "picked",        "candidates",     "logprobs",      "loss_weights",
    "tokens_after", "noise_keys",    "token_shares",   "router_sums",   "other_router_sums",
    "lora_scale",   "optimizer",     "coordinates"};
static_assert(kStepRoleNames.size() == static_cast<size_t>(StepRole::Coordinates) + 1);

constexpr std::string_view nameOf(StepRole role) { return kStepRoleNames[static_cast<int>(role)]; }

/// Whether each state group that needs such an array has its own.
constexpr bool isByStateGroup(StepRole role) {
  using enum StepRole;
  return role == CacheIndices || role == PreviousPages || role == NextPages || role == BlockTable;
}

/// Whether the host counts on it, even if no program reads it.
constexpr bool isRequired(StepRole role) {
  using enum StepRole;
  return !isByStateGroup(role) && role != TokensBefore && role != LastRows && role != Adapters &&
         (role < TokensAfter || role > OtherRouterSums);
}

/// An entry of the artifact's table, which has the required arrays and those that programs use.
struct StepArrayEntry {
  StepRole role = StepRole::Tokens;
  int32_t group = 0; ///< 0 unless it is by state group.

  bool operator==(const StepArrayEntry &) const = default;
};

inline std::vector<StepArrayEntry> requiredStepArrays() {
  std::vector<StepArrayEntry> arrays;
  for (size_t number = 0; number < kStepRoleNames.size(); ++number)
    if (const auto role = static_cast<StepRole>(number); isRequired(role))
      arrays.push_back({role});
  return arrays;
}

} // namespace llmc
