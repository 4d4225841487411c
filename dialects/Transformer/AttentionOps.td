// Rotary positions and attention.
#ifndef LLMC_TRANSFORMER_ATTENTION_OPS
#define LLMC_TRANSFORMER_ATTENTION_OPS

include "dialects/Transformer/Base.td"

def Transformer_RotaryAnglesOp
    : Transformer_MathOp<"rotary_angles", [Decomposes, InferTypeOpAdaptor, NamesResults]> {
  let summary = "The cosines and sines of each token's rotary angles";
  let description = [{
    `cos[i] = cos(position * frequencies[i]) * scale`, and likewise `sin`, always in f32. Every kind
    of RoPE scaling is a choice of the frequencies and the scale.

    With `beyond N`, as in LongRoPE, the second list serves a model that is compiled for more than N
    positions, at every position. By default it is then compiled for N.
  }];
  let arguments = (ins Transformer_TokenIntegers:$positions, DenseF32ArrayAttr:$frequencies,
                       OptionalAttr<F32Attr>:$scale,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$short_length,
                       OptionalAttr<DenseF32ArrayAttr>:$long_frequencies);
  let results = (outs Transformer_Hidden:$cos, Transformer_Hidden:$sin);
  let assemblyFormat = [{
    $positions (`scale` custom<Float>($scale)^)? `frequencies` custom<Floats>($frequencies)
    (`beyond` $short_length^ custom<Floats>($long_frequencies))? attr-dict `:` type($positions)
  }];
}

def Transformer_RopeOp : Transformer_MathOp<"rope", [
    Decomposes, Elemental, Composite, Differentiable,
    DeclareOpInterfaceMethods<PairwiseOpInterface>,
    AllTypesMatch<["input", "result"]>, AllTypesMatch<["cos", "sin"]>]> {
  let summary = "Rotates pairs of channels in each head";
  let description = [{
    With P angles, pair i is the channels (i, i + P), or (2i, 2i + 1) if `interleaved`. A pair
    (a, b) becomes `(a cos - b sin, b cos + a sin)`. Channels from 2P on pass through.
    `inverse` turns the other way. The same written in primitive ops is raised to this op.
  }];
  let arguments = (ins Transformer_Heads:$input, Transformer_Hidden:$cos, Transformer_Hidden:$sin,
                       UnitAttr:$interleaved, UnitAttr:$inverse);
  let results = (outs Transformer_Heads:$result);
  let assemblyFormat = [{
    $input `,` $cos `,` $sin (`interleaved` $interleaved^)? (`inverse` $inverse^)? attr-dict
    `:` type($input) `,` type($cos)
  }];
  let hasVerifier = 1;
}

def Transformer_AttentionOp : Transformer_MathOp<"attention", [
    OnSequences, AllTypesMatch<["query", "result"]>, AllTypesMatch<["key", "value"]>]> {
  let summary = "Causal attention, with grouped heads, a window and a soft cap";
  let description = [{
    `result = softmax(cap(query . key * scale)) . value` over the token's own and earlier positions,
    in f32. Consecutive query heads share a KV head. A `window` of W sees the last W positions, the
    token's own included. `cap(s)` is `soft_cap * tanh(s / soft_cap)`.
    Deriving a step replaces it by cache writes and `paged_attention`, or by `packed_attention`.
  }];
  let arguments = !con((ins Transformer_Heads:$query, Transformer_Heads:$key,
                            Transformer_Heads:$value), Transformer_AttentionAttributes);
  let results = (outs Transformer_Heads:$result);
  let assemblyFormat = [{
    $query `,` $key `,` $value `scale` custom<Float>($scale) (`window` $window^)?
    (`soft_cap` custom<Float>($soft_cap)^)? attr-dict `:` type($query) `,` type($key)
  }];
  let hasVerifier = 1;
}

#endif
