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

def Transformer_AttentionOp
    : Transformer_MathOp<"attention", [OnSequences, InferTypeOpAdaptor, IsolatedFromAbove]>,
      Transformer_AttentionLike {
  let summary = "Causal attention, with grouped heads, a window, sinks and any function of the scores";
  let description = [{
    `result = softmax(cap(query . key * scale)) . value` over the token's own and earlier positions,
    in f32. Consecutive query heads share a KV head. A `window` of W sees the last W positions, the
    token's own included. `cap(s)` is `soft_cap * tanh(s / soft_cap)`. Values may differ from keys in
    size; their type then comes last, and the smaller of the two is padded.

    `sinks` has a logit for each query head, which joins its softmax and has no value. In training,
    `dropout` is the rate of a `transformer.dropout` on the softmax's result.

    A `scores` region takes the place of `cap`. Its f32 arguments are the scaled score, the query's
    position, the key's, and with `per_head` that vector's element for the query's head. It yields the
    new score, or minus infinity to hide any key but the token's own.

    ```mlir
    %heads = transformer.attention %q, %k, %v scale 0.25 per_head(%slopes : tensor<4xf32>) scores {
    ^alibi(%score: f32, %query: f32, %key: f32, %slope: f32):
      %distance = arith.subf %key, %query : f32
      %bias = arith.mulf %distance, %slope : f32
      %biased = arith.addf %score, %bias : f32
      transformer.yield %biased : f32
    } : tensor<?x?x4x16xf32>, tensor<?x?x2x16xf32>
    ```

    The compiler sets `model_width`, the size of a key and a value together as the model had them,
    when it changes those sizes. Deriving a step replaces the op by cache writes and
    `paged_attention`, or by `packed_attention`.
  }];
  let arguments = !con((ins Transformer_Heads:$query, Transformer_Heads:$key,
                            Transformer_Heads:$value), Transformer_AttentionOptions);
  let results = (outs Transformer_Heads:$result);
  let assemblyFormat = !strconcat("$query `,` $key `,` $value", Transformer_AttentionOptionsFormat, [{
    attr-dict `:` type($query) `,` custom<KeyAndValue>(type($key), type($value))
  }]);
  let hasVerifier = 1;
  let hasRegionVerifier = 1;
}

def Transformer_HeadLinearOp
    : Transformer_Op<"head_linear", [Pure, Costed, Shardable, Decomposes, Expands]> {
  let summary = "Multiplies each head by a matrix of its own";
  let description = [{
    `result[h, o] = sum over i of input[h, i] * weight[h, o, i]`. Once it is sharded, it becomes an
    `expert_linear` in which every token chooses every head.
  }];
  let arguments = (ins Transformer_Heads:$input, Transformer_Stack:$weight);
  let results = (outs Transformer_Heads:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

def Transformer_HeadIdsOp : Transformer_Op<"head_ids", [Pure, Costed, Decomposes]> {
  let summary = "0, 1, 2 and so on, for each token";
  let results = (outs Transformer_ExpertIds:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

#endif
