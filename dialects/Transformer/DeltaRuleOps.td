// The gated delta rule, and the ops of its serving and training forms.
#ifndef LLMC_TRANSFORMER_DELTA_RULE_OPS
#define LLMC_TRANSFORMER_DELTA_RULE_OPS

include "dialects/Transformer/Base.td"

defvar Transformer_DeltaRuleOperands =
    (ins Transformer_Heads:$query, Transformer_Heads:$key, Transformer_Heads:$value,
         Transformer_Hidden:$log_decay, Transformer_Hidden:$beta);

def Transformer_DeltaRuleOp : Transformer_MathOp<"delta_rule", [
    OnSequences, AllTypesMatch<["query", "key"]>, AllTypesMatch<["value", "result"]>,
    AllTypesMatch<["log_decay", "beta"]>]> {
  let summary = "Linear attention by the gated delta rule";
  let description = [{
    Each value head keeps a matrix S, of key size by value size, which starts at 0. For each token,
    in f32: `S = exp(log_decay) * S`, then `S = S + key * beta * (value - S^T key)^T`, and
    `result = S^T query`. Consecutive value heads share a query and a key head. The model scales
    those two itself. The rule is stable if keys have at most unit length, `log_decay` is not above
    0, and `beta` is from 0 to 2.
    Deriving a step replaces it by `cached_delta_rule` or `packed_delta_rule`.
  }];
  let arguments = Transformer_DeltaRuleOperands;
  let results = (outs Transformer_Heads:$result);
  let assemblyFormat = [{
    $query `,` $key `,` $value `log_decay` $log_decay `beta` $beta attr-dict
    `:` type($key) `,` type($value) `,` type($beta)
  }];
  let hasVerifier = 1;
}

def Transformer_CachedDeltaRuleOp
    : Transformer_Op<"cached_delta_rule", [Costed, ShardableWithSizes, Tuned<"wwwww:w">]> {
  let summary = "`delta_rule` for sequences whose state is in a per-sequence cache, which it renews";
  let arguments = !con(Transformer_DeltaRuleOperands,
                       (ins Transformer_State:$starts,
                            Arg<Transformer_State, "", [MemRead, MemWrite]>:$cache,
                            Transformer_State:$previous_pages, Transformer_State:$next_pages));
  let results = (outs Transformer_Heads:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

def Transformer_PackedDeltaRuleOp : Transformer_Op<"packed_delta_rule", [
    Pure, Costed, Shardable, Differentiable, Tuned<"wwwww:w">]> {
  let summary = "`delta_rule` over whole packed sequences, with a key head for each value head";
  let arguments = !con(Transformer_DeltaRuleOperands, (ins Transformer_State:$starts));
  let results = (outs Transformer_Heads:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

def Transformer_DeltaRuleGradientOp : Transformer_Op<"delta_rule_gradient", [
    Pure, Costed, Shardable, Tuned<"wwwww-w:wwwww">]> {
  let summary = "The gradients of the five inputs of `packed_delta_rule`";
  let arguments = !con(Transformer_DeltaRuleOperands,
                       (ins Transformer_State:$starts, Transformer_Heads:$gradient));
  let results = (outs Transformer_Heads:$query_gradient, Transformer_Heads:$key_gradient,
                      Transformer_Heads:$value_gradient, Transformer_Hidden:$log_decay_gradient,
                      Transformer_Hidden:$beta_gradient);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

#endif
