// Embeddings, matmuls, norms and activations: all that treats each token alone.
#ifndef LLMC_TRANSFORMER_DENSE_OPS
#define LLMC_TRANSFORMER_DENSE_OPS

include "dialects/Transformer/Base.td"

def Transformer_EmbeddingOp
    : Transformer_MathOp<"embedding", [Decomposes, Differentiable, Elemental, InferTypeOpAdaptor]> {
  let summary = "Looks up one row of a table for each token";
  let description = [{
    `result = table[ids] * scale`. The scale is first rounded to the compile's data type, as the
    models that have one were trained. An id outside the table gives an unspecified row.
  }];
  let arguments = (ins Transformer_TokenIntegers:$ids, Transformer_Matrix:$table,
                       OptionalAttr<F32Attr>:$scale);
  let results = (outs Transformer_Hidden:$result);
  let assemblyFormat = [{
    $ids `,` $table (`scale` custom<Float>($scale)^)? attr-dict `:` type($ids) `,` type($table)
  }];
}

def Transformer_LinearOp
    : Transformer_MathOp<"linear", [Decomposes, Differentiable, InferTypeOpAdaptor]> {
  let summary = "Multiplies each token by a matrix";
  let description = [{
    `result[o] = sum over i of input[i] * weight[o, i]`, summed in f32. It takes the tuned road when
    `weight` comes straight from `transformer.weight`. With `transposed` it uses `weight[i, o]`.
  }];
  let arguments = (ins Transformer_Hidden:$input, Transformer_Matrix:$weight, UnitAttr:$transposed);
  let results = (outs Transformer_Hidden:$result);
  let assemblyFormat = [{
    $input `,` $weight (`transposed` $transposed^)? attr-dict `:` type($input) `,` type($weight)
  }];
  let hasVerifier = 1;
}

class Transformer_RowOp<string mnemonic, list<Trait> traits>
    : Transformer_MathOp<mnemonic, traits # [Decomposes, Differentiable,
                                             AllTypesMatch<["input", "result"]>]> {
  let results = (outs Transformer_Activation:$result);
}

def Transformer_BiasOp : Transformer_RowOp<"bias", [Columnwise, Elemental]> {
  let summary = "Adds a vector along the last axis";
  let arguments = (ins Transformer_Activation:$input, Transformer_Vector:$bias);
  let assemblyFormat = "$input `,` $bias attr-dict `:` type($input) `,` type($bias)";
  let hasVerifier = 1;
}

def Transformer_RmsNormOp : Transformer_RowOp<"rms_norm", [RowReduction]> {
  let summary = "Scales each row to unit root mean square, then by a gain";
  let description = [{
    `result = input / sqrt(mean(input^2) + eps) * gain` over the last axis, summed in f32.
    With `unit_offset` the factor is `1 + gain`.
  }];
  let arguments = (ins Transformer_Activation:$input, Transformer_Vector:$gain, F32Attr:$eps,
                       UnitAttr:$unit_offset);
  let assemblyFormat = [{
    $input `,` $gain `eps` custom<Float>($eps) (`unit_offset` $unit_offset^)? attr-dict
    `:` type($input) `,` type($gain)
  }];
  let hasVerifier = 1;
}

def Transformer_LayerNormOp
    : Transformer_RowOp<"layer_norm", [RowReduction, AllTypesMatch<["gain", "shift"]>]> {
  let summary = "Brings each row to zero mean and unit variance, then scales and shifts it";
  let description = [{
    `result = (input - mean) / sqrt(variance + eps) * gain + shift` over the last axis, in f32.
  }];
  let arguments = (ins Transformer_Activation:$input, Transformer_Vector:$gain,
                       Transformer_Vector:$shift, F32Attr:$eps);
  let assemblyFormat = [{
    $input `,` $gain `,` $shift `eps` custom<Float>($eps) attr-dict `:` type($input) `,` type($gain)
  }];
  let hasVerifier = 1;
}

def Transformer_ActivationOp
    : Transformer_RowOp<"activation", [Columnwise, Elemental]> {
  let summary = "Applies an activation function to each element";
  let description = [{
    `silu` is `x / (1 + exp(-x))`, `gelu_erf` is `x/2 * (1 + erf(x / sqrt(2)))`, `gelu_tanh` is
    `x/2 * (1 + tanh(sqrt(2/pi) * (x + 0.044715 x^3)))`, `relu` is `max(x, 0)`
    and `sigmoid` is `1 / (1 + exp(-x))`.
  }];
  let arguments = (ins Transformer_Nonlinearity:$function, Transformer_Activation:$input);
  let assemblyFormat = "$function $input attr-dict `:` type($input)";
}

def Transformer_SoftmaxOp : Transformer_RowOp<"softmax", [RowReduction]> {
  let summary = "`exp(input) / sum(exp(input))` over the last axis, in f32";
  let arguments = (ins Transformer_Activation:$input);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def Transformer_BiasGeluOp
    : Transformer_RowOp<"bias_gelu", [Columnwise, Elemental, Composite]> {
  let summary = "Adds a bias and applies one of the two GELUs";
  let description = [{ Raised from `activation(bias(input))`; the form of GELU is kept. }];
  let arguments = (ins Transformer_Nonlinearity:$function, Transformer_Activation:$input,
                       Transformer_Vector:$bias);
  let assemblyFormat = "$function $input `,` $bias attr-dict `:` type($input) `,` type($bias)";
  let hasVerifier = 1;
}

def Transformer_GluOp : Transformer_MathOp<"glu", [
    Decomposes, Columnwise, Elemental, Composite, Differentiable, AttrSizedOperandSegments,
    AllTypesMatch<["gate", "up", "result"]>]> {
  let summary = "A gated activation: SwiGLU or GeGLU";
  let description = [{
    `result = function(gate + gate_bias) * (up + up_bias)`; either bias may be absent. Raised from
    the product of an `activation` and another value.
  }];
  let arguments = (ins Transformer_Nonlinearity:$function, Transformer_Activation:$gate,
                       Transformer_Activation:$up, Optional<Transformer_Vector>:$gate_bias,
                       Optional<Transformer_Vector>:$up_bias);
  let results = (outs Transformer_Activation:$result);
  let assemblyFormat = [{
    $function $gate (`bias` `(` $gate_bias^ `:` type($gate_bias) `)`)? `,`
    $up (`bias` `(` $up_bias^ `:` type($up_bias) `)`)? attr-dict `:` type($gate)
  }];
  let hasVerifier = 1;
}

def Transformer_ReduceOp
    : Transformer_MathOp<"reduce", [Decomposes, Differentiable, RowReduction, InferTypeOpAdaptor]> {
  let summary = "Sums the last axis, or takes its maximum, leaving it with size 1";
  let arguments = (ins Transformer_Reduction:$kind, Transformer_Activation:$input);
  let results = (outs Transformer_Activation:$result);
  let assemblyFormat = "$kind $input attr-dict `:` type($input)";
}

#endif
