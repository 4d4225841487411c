// The randomness of training. A draw depends on its token's key and its place in the model alone,
// so packing, recomputation and the mesh do not change it.
#ifndef LLMC_TRANSFORMER_NOISE_OPS
#define LLMC_TRANSFORMER_NOISE_OPS

include "dialects/Transformer/Base.td"

def Transformer_DropoutOp : Transformer_MathOp<"dropout", [AllTypesMatch<["input", "result"]>]> {
  let summary = "Zeroes elements at random in training, and otherwise does nothing";
  let description = [{
    Each element becomes 0 with the chance `rate`, and is otherwise divided by `1 - rate`. With
    `jitter`, it is instead multiplied by a uniform draw from `1 - rate` to `1 + rate`. Deriving the
    train step replaces the op by a product with `noise`.

    ```mlir
    %y = transformer.dropout %x rate 0.1 : tensor<?x?x64xf32>
    ```
  }];
  let arguments = (ins Transformer_Activation:$input, Transformer_Rate:$rate, UnitAttr:$jitter);
  let results = (outs Transformer_Activation:$result);
  let assemblyFormat = [{
    $input (`jitter` $jitter^)? `rate` custom<Float>($rate) attr-dict `:` type($input)
  }];
}

def Transformer_NoiseOp : Transformer_Op<"noise", [
    Pure, Costed, Shardable, Decomposes, Elemental, View, AllTypesMatch<["counters", "result"]>]> {
  let summary = "A random draw for each element, from its token's key and `offset + counter`";
  let description = [{
    It gives the factors of `dropout` or of its `jitter`, or a `seed` for attention's, which is a whole
    number from 1 to 2^24. A key of 0 turns it off: factors are then 1, and seeds 0. It counts as a
    view, so it is computed wherever it is used, and no mask is kept for the backward pass.
  }];
  let arguments = (ins Transformer_NoiseKind:$kind, Transformer_TokenIntegers:$keys,
                       Transformer_Activation:$counters, I64Attr:$offset, Transformer_Rate:$rate);
  let results = (outs Transformer_Activation:$result);
  let assemblyFormat = [{
    $kind $keys `,` $counters `offset` $offset `rate` custom<Float>($rate) attr-dict
    `:` type($keys) `,` type($counters)
  }];
}

def Transformer_NextKeysOp : Transformer_Op<"next_keys", [
    Pure, Costed, Decomposes, Elemental, AllTypesMatch<["keys", "result"]>]> {
  let summary = "The tokens' keys for the next layer. Only 0 gives 0";
  let arguments = (ins Transformer_TokenIntegers:$keys);
  let results = (outs Transformer_TokenIntegers:$result);
  let assemblyFormat = "$keys attr-dict `:` type($keys)";
}

#endif
