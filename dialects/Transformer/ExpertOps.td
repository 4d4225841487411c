// Mixture of experts. A token has one assignment for each expert that it chose.
#ifndef LLMC_TRANSFORMER_EXPERT_OPS
#define LLMC_TRANSFORMER_EXPERT_OPS

include "dialects/Transformer/Base.td"

def Transformer_RouteOp : Transformer_MathOp<"route", [
    Differentiable, InferTypeOpAdaptor, NamesResults, Tuned<"w:w">]> {
  let summary = "Chooses each token's experts";
  let description = [{
    Takes the softmax of `logits` and keeps the `top` largest, in descending order and the lowest
    index first on ties. `renormalize` scales the kept weights to sum to 1.

    With `balance C`, training adds the load-balancing loss `C * E * sum over e of f[e] * p[e]`, for E
    experts. Over all such routers and all tokens of a step, `f[e]` is the share of them that chose
    expert e, and `p[e]` the mean of its softmax. They must agree on C and E.
  }];
  let arguments = (ins Transformer_Hidden:$logits, ConfinedAttr<I64Attr, [IntPositive]>:$top,
                       UnitAttr:$renormalize, OptionalAttr<F32Attr>:$balance);
  let results = (outs Transformer_Hidden:$weights, Transformer_ExpertIds:$experts);
  let assemblyFormat = [{
    $logits `top` $top (`renormalize` $renormalize^)? (`balance` custom<Float>($balance)^)?
    attr-dict `:` type($logits)
  }];
  let hasVerifier = 1;
}

def Transformer_TakeOp
    : Transformer_MathOp<"take", [Decomposes, Differentiable, Elemental, InferTypeOpAdaptor]> {
  let summary = "Gives each assignment its expert's column";
  let description = [{
    `result[k] = input[experts[k]]`. With it, a router may choose by one score and weight by another,
    each of which the model computes as it likes.
  }];
  let arguments = (ins Transformer_Hidden:$input, Transformer_ExpertIds:$experts);
  let results = (outs Transformer_Hidden:$result);
  let assemblyFormat = "$input `at` $experts attr-dict `:` type($input) `,` type($experts)";
}

def Transformer_ExpertLinearOp
    : Transformer_MathOp<"expert_linear", [Decomposes, Differentiable, InferTypeOpAdaptor]> {
  let summary = "Multiplies each assignment by its own expert's matrix";
  let description = [{
    `result[k, o] = sum over i of input[i] * weight[experts[k], o, i]`. An input of rank 4 has a
    row for each assignment. Experts that nobody chose are never read. `transposed` swaps `o` and `i` in
    the weight, and needs a row for each assignment.
  }];
  let arguments = (ins Transformer_Activation:$input, Transformer_Stack:$weight,
                       Transformer_ExpertIds:$experts, UnitAttr:$transposed);
  let results = (outs Transformer_Heads:$result);
  let assemblyFormat = [{
    $input `,` $weight `,` $experts (`transposed` $transposed^)? attr-dict
    `:` type($input) `,` type($weight) `,` type($experts)
  }];
  let hasVerifier = 1;
}

def Transformer_ExpertBiasOp : Transformer_MathOp<"expert_bias", [
    Decomposes, Differentiable, Elemental, View, InferTypeOpAdaptor]> {
  let summary = "Gives each assignment its expert's row of a table, such as its bias";
  let description = [{ `result[k, o] = table[experts[k], o]`. }];
  let arguments = (ins Transformer_ExpertIds:$experts, Transformer_Matrix:$table);
  let results = (outs Transformer_Heads:$result);
  let assemblyFormat = "$experts `,` $table attr-dict `:` type($experts) `,` type($table)";
}

def Transformer_MixExpertsOp
    : Transformer_MathOp<"mix_experts", [Decomposes, Differentiable, Elemental, InferTypeOpAdaptor]> {
  let summary = "Adds up a token's assignments by their weights";
  let description = [{ `result[o] = sum over k of input[k, o] * weights[k]`. }];
  let arguments = (ins Transformer_Heads:$input, Transformer_Hidden:$weights);
  let results = (outs Transformer_Hidden:$result);
  let assemblyFormat = "$input `,` $weights attr-dict `:` type($input) `,` type($weights)";
  let hasVerifier = 1;
}

#endif
