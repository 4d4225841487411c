#include "models/graph/GroupedRouter.h"

namespace llmc::models {
namespace {

/// Below any score, and finite in every storage type.
constexpr double kExcluded = -6e4;

/// How many along the last axis of `left` compare to `right` by `predicate`.
Value countWhere(Builder &builder, const std::string &name, const char *predicate,
                 const Value &left, const Value &right) {
  const Value holds = builder.compare(name + "_holds", predicate, left, right);
  const Value one = builder.splat("one", 1, left), zero = builder.splat("zero", 0, left);
  return builder.reduce(name, "sum", builder.select(name + "_ones", holds, one, zero));
}

Value sumBestTwo(Builder &builder, const Value &scores) {
  const Value best = builder.reduce("best", "max", scores);
  const Value isBest = builder.compare("is_best", "oeq", scores, best);
  const Value others =
      builder.select("others", isBest, builder.splat("excluded", kExcluded, scores), scores);
  const Value next = builder.reduce("next", "max", others);
  const Value ties = countWhere(builder, "ties", "oeq", scores, best);
  const Value isTied = builder.compare("is_tied", "ogt", ties, builder.splat("alone", 1, ties));
  return builder.add("group_scores", best, builder.select("second", isTied, best, next));
}

Value keepBestGroups(Builder &builder, const Value &scores, int64_t groups, int64_t kept) {
  const Value grouped = builder.reshape("grouped", scores, {groups, scores.width() / groups});
  const Value own = sumBestTwo(builder, grouped);
  const Value rivals =
      builder.broadcast("rivals", builder.reshape("all_groups", own, {groups}), {groups, groups});
  const Value places = builder.broadcast("places", countWhere(builder, "place", "ogt", rivals, own),
                                         grouped.type.shape);
  const Value isKept =
      builder.compare("is_kept", "olt", places, builder.splat("kept", double(kept), places));
  const Value allowed =
      builder.select("allowed", isKept, grouped, builder.splat("dropped", kExcluded, grouped));
  return builder.reshape("candidates", allowed, scores.type.shape);
}

} // namespace

GroupedRouter GroupedRouter::read(Config &config, const Experts &experts, GroupedRouter defaults) {
  const int64_t groups = config.size("n_group", defaults.groups, experts.count);
  const GroupedRouter router{groups, config.size("topk_group", defaults.keptGroups, groups),
                             config.positive("routed_scaling_factor", defaults.scale)};
  if (router.keptGroups > groups)
    config.refuse("topk_group", fmt::format("there are only {} groups", groups));
  if (experts.count % groups || experts.count < 2 * groups)
    config.refuse("n_group", fmt::format("it must divide the {} experts into groups of 2 or more",
                                         experts.count));
  if (const int64_t candidates = experts.count / groups * router.keptGroups;
      experts.chosen > candidates)
    config.refuse("num_experts_per_tok",
                  fmt::format("cannot choose {} of {} experts", experts.chosen, candidates));
  return router;
}

Routing GroupedRouter::choose(Builder &builder, const Experts &experts, const Value &input) const {
  const Value scores =
      builder.sigmoid("scores", builder.project("router", {experts.router}, input, experts.count));
  const Value bias =
      builder.buffer("balance", experts.router + ".e_score_correction_bias", experts.count);
  const Value balanced = builder.apply("transformer.bias", "balanced", {scores, bias});
  Routing routing =
      route(builder, experts,
            keptGroups < groups ? keepBestGroups(builder, balanced, groups, keptGroups) : balanced);
  Value weights = takeChosen(builder, "chosen_scores", scores, routing);
  if (experts.renormalize) {
    const Value total = builder.reduce("total", "sum", weights);
    weights =
        builder.divide("renormalized", weights,
                       builder.add("padded_total", total, builder.splat("tiny", 1e-20, total)));
  }
  routing.weights = builder.scale("shares", weights, scale);
  return routing;
}

} // namespace llmc::models
