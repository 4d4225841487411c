// The ops that derivatives are made of, beyond those of the forward pass.
#ifndef LLMC_TRANSFORMER_GRADIENT_OPS
#define LLMC_TRANSFORMER_GRADIENT_OPS

include "dialects/Transformer/Base.td"

class Transformer_GradientOp<string mnemonic, list<Trait> traits>
    : Transformer_Op<mnemonic, traits # [Pure, Costed, Shardable]>;

def Transformer_ActivationGradientOp : Transformer_GradientOp<"activation_gradient", [
    Decomposes, Columnwise, Elemental, AllTypesMatch<["gradient", "input", "result"]>]> {
  let summary = "`gradient` times the slope of an activation function at `input`";
  let arguments = (ins Transformer_Nonlinearity:$function, Transformer_Activation:$gradient,
                       Transformer_Activation:$input);
  let results = (outs Transformer_Activation:$result);
  let assemblyFormat = "$function $gradient `at` $input attr-dict `:` type($input)";
}

def Transformer_BiasGeluGradientOp : Transformer_GradientOp<"bias_gelu_gradient", [
    Decomposes, Columnwise, Elemental, Composite, AllTypesMatch<["gradient", "input", "result"]>]> {
  let summary = "The gradient of the input of `bias_gelu`";
  let arguments = (ins Transformer_Nonlinearity:$function, Transformer_Activation:$gradient,
                       Transformer_Activation:$input, Transformer_Vector:$bias);
  let results = (outs Transformer_Activation:$result);
  let assemblyFormat = [{
    $function $gradient `at` $input `,` $bias attr-dict `:` type($input) `,` type($bias)
  }];
}

def Transformer_GluGradientOp : Transformer_GradientOp<"glu_gradient", [
    Decomposes, Columnwise, Elemental, Composite, AttrSizedOperandSegments,
    AllTypesMatch<["gradient", "gate", "up", "result"]>]> {
  let summary = "The gradient of the gate of `glu`, or with `of_up` of its other branch";
  let arguments = (ins Transformer_Nonlinearity:$function, Transformer_Activation:$gradient,
                       Transformer_Activation:$gate, Transformer_Activation:$up,
                       Optional<Transformer_Vector>:$gate_bias,
                       Optional<Transformer_Vector>:$up_bias, UnitAttr:$of_up);
  let results = (outs Transformer_Activation:$result);
  let assemblyFormat = [{
    $function (`of_up` $of_up^)? $gradient `at`
    $gate (`bias` `(` $gate_bias^ `:` type($gate_bias) `)`)? `,`
    $up (`bias` `(` $up_bias^ `:` type($up_bias) `)`)? attr-dict `:` type($gate)
  }];
}

def Transformer_NormalizeOp : Transformer_GradientOp<"normalize", [
    Decomposes, RowReduction, AllTypesMatch<["input", "result"]>]> {
  let summary = "A norm before its gain: `rms_norm`, or if `centered`, `layer_norm`";
  let arguments = (ins Transformer_Activation:$input, F32Attr:$eps, UnitAttr:$centered);
  let results = (outs Transformer_Activation:$result);
  let assemblyFormat = [{
    $input `eps` custom<Float>($eps) (`centered` $centered^)? attr-dict `:` type($input)
  }];
}

def Transformer_NormalizeGradientOp : Transformer_GradientOp<"normalize_gradient", [
    Decomposes, RowReduction, AllTypesMatch<["gradient", "input", "result"]>]> {
  let summary = "The gradient of the input of `normalize`";
  let description = [{
    With n the normalised input and r the factor that gave it,
    `result = r * (gradient - n * mean(gradient * n))`, less `r * mean(gradient)` if `centered`.
  }];
  let arguments = (ins Transformer_Activation:$gradient, Transformer_Activation:$input, F32Attr:$eps,
                       UnitAttr:$centered);
  let results = (outs Transformer_Activation:$result);
  let assemblyFormat = [{
    $gradient `at` $input `eps` custom<Float>($eps) (`centered` $centered^)? attr-dict
    `:` type($input)
  }];
}

def Transformer_LogprobGradientOp : Transformer_GradientOp<"logprob_gradient", [
    Decomposes, RowReduction, AllTypesMatch<["logits", "result"]>]> {
  let summary = "`gradient * (one_hot(target) - softmax(logits))` for each token";
  let arguments = (ins Transformer_TokenFloats:$gradient, Transformer_Hidden:$logits,
                       Transformer_TokenIntegers:$targets);
  let results = (outs Transformer_Hidden:$result);
  let assemblyFormat = [{
    $gradient `at` $logits `,` $targets attr-dict
    `:` type($gradient) `,` type($logits) `,` type($targets)
  }];
}

def Transformer_SumAxisOp : Transformer_GradientOp<"sum_axis", [Decomposes]> {
  let summary = "Sums one static axis, leaving it with size 1";
  let arguments = (ins Transformer_Activation:$input, I64Attr:$axis);
  let results = (outs Transformer_Activation:$result);
  let assemblyFormat = "$input `axis` $axis attr-dict `:` type($input) `to` type($result)";
}

def Transformer_SpreadAssignmentsOp : Transformer_GradientOp<"spread_assignments", [Decomposes, Elemental]> {
  let summary = "Puts each assignment's value in its expert's column, and 0 in the others";
  let arguments = (ins Transformer_Hidden:$input, Transformer_ExpertIds:$experts);
  let results = (outs Transformer_Hidden:$result);
  let assemblyFormat = [{
    $input `,` $experts attr-dict `:` type($input) `,` type($experts) `to` type($result)
  }];
}

// The next three sum over the step's tokens. A kernel can add such a sum straight to a gradient.

def Transformer_OuterProductOp : Transformer_GradientOp<"outer_product", [SumsTokens, Tuned<"nn">]> {
  let summary = "The gradient of a matmul's weight";
  let description = [{
    `result[o, i] = sum over tokens of gradient[o] * input[i]`. With `experts`, each assignment adds to
    its own expert's matrix.
  }];
  let arguments = (ins Transformer_Activation:$gradient, Transformer_Activation:$input,
                       Optional<Transformer_ExpertIds>:$experts);
  let results = (outs Transformer_Parameter:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

def Transformer_SumTokensOp : Transformer_GradientOp<"sum_tokens", [SumsTokens, Tuned<"">]> {
  let summary = "Sums an activation over all tokens, into a static tensor of as many elements";
  let arguments = (ins Transformer_Activation:$input);
  let results = (outs Transformer_Parameter:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `to` type($result)";
}

def Transformer_ScatterRowsOp : Transformer_GradientOp<"scatter_rows", [SumsTokens, Tuned<"w">]> {
  let summary = "The gradient of a table: each token, or assignment, adds to the row of its id";
  let arguments = (ins Transformer_Activation:$gradient,
                       AnyTypeOf<[Transformer_TokenIntegers, Transformer_ExpertIds]>:$ids);
  let results = (outs Transformer_Matrix:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

def Transformer_AttentionGradientOp : Transformer_GradientOp<"attention_gradient", [
    Tuned<"nnn--nwnwww:nnn">, IsolatedFromAbove]>, Transformer_AttentionLike {
  let summary = "The gradients of the query, key and value of `packed_attention`";
  let arguments = !con(Transformer_PackedAttentionOperands,
                       (ins Transformer_Heads:$output, Transformer_Hidden:$log_sum_exp,
                            Transformer_Heads:$gradient),
                       Transformer_PackedAttentionOptions);
  let results = (outs Transformer_Heads:$query_gradient, Transformer_Heads:$key_gradient,
                      Transformer_Heads:$value_gradient);
  let assemblyFormat = "operands (`scores` $scores^)? attr-dict `:` functional-type(operands, results)";
}

#endif
