// Causal convolution, and the ops of its serving and training forms.
#ifndef LLMC_TRANSFORMER_CONVOLUTION_OPS
#define LLMC_TRANSFORMER_CONVOLUTION_OPS

include "dialects/Transformer/Base.td"

def Transformer_CausalConvOp
    : Transformer_MathOp<"causal_conv", [OnSequences, AllTypesMatch<["input", "result"]>]> {
  let summary = "Convolves each channel along the sequence, with a filter of its own";
  let description = [{
    With K taps, `result[t, c] = sum over k of filter[c, k] * input[t - (K - 1) + k, c]`, in f32.
    Before the sequence starts, the input is 0. So the last tap is the token's own, as in PyTorch's
    depthwise `Conv1d` with a padding of K - 1. A sequence keeps its last K inputs as its state.
    Deriving a step replaces it by `apply_filter`, of a `cached_taps` or a `taps`.
  }];
  let arguments = (ins Transformer_Hidden:$input, Transformer_Matrix:$filter);
  let results = (outs Transformer_Hidden:$result);
  let assemblyFormat = "$input `,` $filter attr-dict `:` type($input) `,` type($filter)";
  let hasVerifier = 1;
}

def Transformer_TapsOp : Transformer_Op<"taps", [
    Pure, Costed, Shardable, Decomposes, Differentiable, Elemental]> {
  let summary = "Gives each token the last K inputs of its sequence, its own last";
  let description = [{
    `before` counts the rows before a token that belong to its sequence. Earlier inputs come from
    `history`, the taps of the token before those rows, or without it are 0.
  }];
  let arguments = (ins Transformer_Hidden:$input, Transformer_TokenIntegers:$before,
                       Optional<Transformer_Heads>:$history);
  let results = (outs Transformer_Heads:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

def Transformer_CachedTapsOp : Transformer_Op<"cached_taps", [
    Costed, ShardableWithSizes, Decomposes, Expands]> {
  let summary = "`taps` for sequences whose history is in a per-sequence cache, which it renews";
  let arguments = (ins Transformer_Hidden:$input,
                       Arg<Transformer_State, "", [MemRead, MemWrite]>:$cache);
  let results = (outs Transformer_Heads:$result);
  let assemblyFormat = "$input `,` $cache attr-dict `:` type($input) `to` type($result)";
}

def Transformer_ApplyFilterOp : Transformer_Op<"apply_filter", [
    Pure, Costed, Shardable, Decomposes, Differentiable, Elemental]> {
  let summary = "`result[c] = sum over k of taps[c, k] * filter[c, k]`";
  let arguments = (ins Transformer_Heads:$taps, Transformer_Matrix:$filter);
  let results = (outs Transformer_Hidden:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

def Transformer_TapsGradientOp : Transformer_Op<"taps_gradient", [
    Pure, Costed, Shardable, Decomposes, Elemental]> {
  let summary = "Sums for each token the gradients of the taps that are its input";
  let description = [{ `after` counts the rows after a token that belong to its sequence. }];
  let arguments = (ins Transformer_Heads:$gradient, Transformer_TokenIntegers:$after);
  let results = (outs Transformer_Hidden:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

#endif
