#ifndef LLMC_TRANSFORMER_ENUMS
#define LLMC_TRANSFORMER_ENUMS

include "mlir/IR/EnumAttr.td"

class Transformer_Enum<string name, string summary, list<I32EnumAttrCase> cases>
    : I32EnumAttr<name, summary, cases> {
  let cppNamespace = "::llmc::transformer";
}

def Transformer_Nonlinearity : Transformer_Enum<"Nonlinearity", "an activation function", [
  I32EnumAttrCase<"Silu", 0, "silu">,
  I32EnumAttrCase<"GeluErf", 1, "gelu_erf">,
  I32EnumAttrCase<"GeluTanh", 2, "gelu_tanh">,
  I32EnumAttrCase<"Relu", 3, "relu">,
  I32EnumAttrCase<"Sigmoid", 4, "sigmoid">
]>;

def Transformer_Reduction : Transformer_Enum<"Reduction", "a reduction", [
  I32EnumAttrCase<"Sum", 0, "sum">,
  I32EnumAttrCase<"Max", 1, "max">
]>;

// Numbered as the artifact format numbers it.
def Transformer_Rows : Transformer_Enum<"Rows", "what a tensor has one row for", [
  I32EnumAttrCase<"One", 0, "one">,
  I32EnumAttrCase<"Tokens", 1, "tokens">,
  I32EnumAttrCase<"Sequences", 2, "sequences">,
  I32EnumAttrCase<"Picks", 3, "picks">
]>;

// Numbered as the artifact format numbers it.
def Transformer_When : Transformer_Enum<"When", "the runs of a train step that a command is in", [
  I32EnumAttrCase<"Always", 0, "always">,
  I32EnumAttrCase<"FirstPass", 1, "first_pass">,
  I32EnumAttrCase<"LaterPass", 2, "later_pass">,
  I32EnumAttrCase<"UpdatePending", 3, "update_pending">
]>;

def Transformer_FusionKind : Transformer_Enum<"FusionKind", "the road to machine code", [
  I32EnumAttrCase<"Generated", 0, "generated">,
  I32EnumAttrCase<"Projection", 1, "projection">,
  I32EnumAttrCase<"Library", 2, "library">
]>;

// Named as the artifact names them, in runtime/artifact/StepArray.h.
def Transformer_StepArray : Transformer_Enum<"StepArray", "an array that drives a step", [
  I32EnumAttrCase<"Tokens", 0, "tokens">,
  I32EnumAttrCase<"Positions", 1, "positions">,
  I32EnumAttrCase<"BatchSlots", 2, "batch_slots">,
  I32EnumAttrCase<"CacheIndices", 3, "cache_indices">,
  I32EnumAttrCase<"Targets", 4, "targets">,
  I32EnumAttrCase<"TokensBefore", 5, "tokens_before">,
  I32EnumAttrCase<"PreviousPages", 6, "previous_pages">,
  I32EnumAttrCase<"NextPages", 7, "next_pages">,
  I32EnumAttrCase<"Starts", 8, "starts">,
  I32EnumAttrCase<"LastRows", 9, "last_rows">,
  I32EnumAttrCase<"PickRows", 10, "pick_rows">,
  I32EnumAttrCase<"Settings", 11, "settings">,
  I32EnumAttrCase<"BlockTable", 12, "block_table">,
  I32EnumAttrCase<"SeenTokens", 13, "seen_tokens">,
  I32EnumAttrCase<"LastTokens", 14, "last_tokens">,
  I32EnumAttrCase<"Picked", 15, "picked">,
  I32EnumAttrCase<"Candidates", 16, "candidates">,
  I32EnumAttrCase<"Logprobs", 17, "logprobs">,
  I32EnumAttrCase<"LossWeights", 18, "loss_weights">,
  I32EnumAttrCase<"TokensAfter", 19, "tokens_after">,
  I32EnumAttrCase<"LoraScale", 20, "lora_scale">,
  I32EnumAttrCase<"Optimizer", 21, "optimizer">,
  I32EnumAttrCase<"Coordinates", 22, "coordinates">,
  I32EnumAttrCase<"Adapters", 23, "adapters">,
  I32EnumAttrCase<"NoiseKeys", 24, "noise_keys">,
  I32EnumAttrCase<"TokenShares", 25, "token_shares">,
  I32EnumAttrCase<"RouterSums", 26, "router_sums">,
  I32EnumAttrCase<"OtherRouterSums", 27, "other_router_sums">
]>;

def Transformer_NoiseKind : Transformer_Enum<"NoiseKind", "what a random draw becomes", [
  I32EnumAttrCase<"Dropout", 0, "dropout">,
  I32EnumAttrCase<"Jitter", 1, "jitter">,
  I32EnumAttrCase<"Seed", 2, "seed">
]>;

// This and the next two are numbered as the artifact format numbers them.
def Transformer_Exchange : Transformer_Enum<"Exchange", "a kind of collective", [
  I32EnumAttrCase<"AllReduce", 0, "all_reduce">,
  I32EnumAttrCase<"AllReduceMax", 1, "all_reduce_max">,
  I32EnumAttrCase<"AllGather", 2, "all_gather">,
  I32EnumAttrCase<"ReduceScatter", 3, "reduce_scatter">,
  I32EnumAttrCase<"AllToAll", 4, "all_to_all">
]>;

def Transformer_Role : Transformer_Enum<"Role", "what training does to a weight", [
  I32EnumAttrCase<"Frozen", 0, "frozen">,
  I32EnumAttrCase<"Trained", 1, "trained">,
  I32EnumAttrCase<"Adapter", 2, "adapter">
]>;

def Transformer_Reading : Transformer_Enum<"WeightReading", "how a stored matrix is read", [
  I32EnumAttrCase<"Values", 0, "values">,
  I32EnumAttrCase<"InUnits", 1, "in_units">,
  I32EnumAttrCase<"Units", 2, "units">,
  I32EnumAttrCase<"Sorted", 3, "sorted">,
  I32EnumAttrCase<"Order", 4, "order">
]>;

def Transformer_WeightArray : Transformer_Enum<"WeightArray", "an array beside a weight", [
  I32EnumAttrCase<"Gradient", 0, "gradient">,
  I32EnumAttrCase<"Master", 1, "master">,
  I32EnumAttrCase<"FirstMoment", 2, "first_moment">,
  I32EnumAttrCase<"SecondMoment", 3, "second_moment">
]>;

#endif
