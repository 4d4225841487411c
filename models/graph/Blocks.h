// The usual parts of a layer, in steps that a family can take apart.
#pragma once

#include "models/graph/Builder.h"

namespace llmc::models {

struct Heads {
  Value query, key, value;
};

/// Each still has its heads side by side.
Heads projectHeads(Builder &builder, const Attention &attention, const Value &input);
Value splitHeads(Builder &builder, const Attention &attention, const Value &joined);
/// Gives `heads` itself if the attention has no RoPE.
Value rotate(Builder &builder, const Attention &attention, const char *name, const Value &heads);
/// Splits all three, and applies the norms and RoPE that `attention` has.
Heads prepareHeads(Builder &builder, const Attention &attention, const Heads &joined);
/// The attention itself. Its heads come side by side. `sinks` names their tensor, if there are any.
Value mixHeads(Builder &builder, const Attention &attention, const Heads &heads,
               const std::string &sinks = "");
/// The same, and the output projection.
Value attend(Builder &builder, const Attention &attention, const Heads &heads, int64_t outputs);
/// All of the steps above.
Value selfAttention(Builder &builder, const Attention &attention, const Value &input);

Value denseMlp(Builder &builder, const Mlp &mlp, const Value &input);

/// A token's experts, and the share of each.
struct Routing {
  Value weights, experts;
};

/// The `experts.chosen` greatest, weighted by their softmax.
Routing route(Builder &builder, const Experts &experts, const Value &logits);
/// Of a value for each expert, those of the chosen ones.
Value takeChosen(Builder &builder, std::string name, const Value &values, const Routing &routing);
Value mixExperts(Builder &builder, const Experts &experts, const Mlp &mlp, const Value &input,
                 const Routing &routing);
/// The layer's experts under a softmax router, or else its dense MLP.
Value feedForward(Builder &builder, const Layer &layer, const Value &input);

/// `state + block(state)`, with the layer's norms around the block. By default that is the usual
/// one of its kind.
using Block = std::function<Value(const Value &input)>;
Value addAttention(Builder &builder, const Layer &layer, const Value &state,
                   const Block &block = {});
Value addMlp(Builder &builder, const Layer &layer, const Value &state, const Block &block = {});

} // namespace llmc::models
