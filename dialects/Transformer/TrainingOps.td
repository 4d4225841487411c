// The parts of a train step that are no derivative of anything.
#ifndef LLMC_TRANSFORMER_TRAINING_OPS
#define LLMC_TRANSFORMER_TRAINING_OPS

include "dialects/Transformer/Base.td"

def Transformer_PackedAttentionOp : Transformer_Op<"packed_attention", [
    Pure, Costed, Shardable, Differentiable, Tuned<"nnn--www:nw">, IsolatedFromAbove]>,
    Transformer_AttentionLike {
  let summary = "`attention` over whole packed sequences, with no cache";
  let description = [{ It also gives each head's log-sum-exp, which its derivative needs. }];
  let arguments = !con(Transformer_PackedAttentionOperands, Transformer_PackedAttentionOptions);
  let results = (outs Transformer_Heads:$result, Transformer_Hidden:$log_sum_exp);
  let assemblyFormat = "operands (`scores` $scores^)? attr-dict `:` functional-type(operands, results)";
}

def Transformer_WeightStateOp : Transformer_Op<"weight_state", [Pure, BufferSource]> {
  let summary = "One of the f32 arrays that training keeps beside a weight";
  let arguments = (ins Transformer_WeightArray:$array, Transformer_Parameter:$weight);
  let results = (outs Transformer_State:$result);
  let assemblyFormat = "$array `of` $weight attr-dict `:` type($weight)";
}

def Transformer_AccumulateOp : Transformer_Op<"accumulate", [Costed, Tuned<"">]> {
  let summary = "Adds to a weight's gradient, in place";
  let arguments = (ins Transformer_Parameter:$input,
                       Arg<Transformer_State, "", [MemRead, MemWrite]>:$gradient);
  let assemblyFormat = "$input `into` $gradient attr-dict `:` type($input)";
}

def Transformer_HeadLossOp : Transformer_Op<"head_loss", [Costed, Tuned<"n:www">]> {
  let summary = "The head's matmul and the cross-entropy, without ever holding all logits";
  let description = [{
    `logprobs` is `logprob(cap(linear(input, weight)), targets)`. For the loss
    `-sum(loss_weights * logprobs)` it can also give the input's gradient, and either add the
    weight's to `weight_gradient` or give that as a last result.
  }];
  let arguments = (ins Transformer_Hidden:$input, Transformer_Matrix:$weight,
                       Transformer_TokenIntegers:$targets, Transformer_TokenFloats:$loss_weights,
                       Arg<Optional<Transformer_State>, "", [MemRead, MemWrite]>:$weight_gradient,
                       OptionalAttr<F32Attr>:$soft_cap);
  let results = (outs Transformer_TokenFloats:$logprobs,
                      Variadic<Transformer_Floats>:$gradients);
  let extraClassDeclaration = [{
    /// Each is null if the op does not give it.
    ::mlir::Value getInputGradient();
    ::mlir::Value getWeightSum();
  }];
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

def Transformer_SquareSumOp : Transformer_Op<"square_sum", [Costed, Tuned<"">]> {
  let summary = "Adds the squares of a gradient of `elements` to the optimizer's total";
  let description = [{ If `copies` ranks have the same elements, each adds only its part. }];
  let arguments = (ins Arg<Transformer_State, "", [MemRead]>:$gradient,
                       Arg<Transformer_State, "", [MemRead, MemWrite]>:$optimizer, I64Attr:$elements,
                       DefaultValuedAttr<I64Attr, "1">:$copies);
  let assemblyFormat = "operands `elements` $elements attr-dict";
}

def Transformer_AdamWOp : Transformer_Op<"adamw", [Costed, Tuned<"">]> {
  let summary = "Clips a gradient, updates its weight in place, and zeroes the gradient";
  let arguments = (ins Transformer_Parameter:$weight,
                       Arg<Transformer_State, "", [MemRead, MemWrite]>:$master,
                       Arg<Transformer_State, "", [MemRead, MemWrite]>:$gradient,
                       Arg<Transformer_State, "", [MemRead, MemWrite]>:$first_moment,
                       Arg<Transformer_State, "", [MemRead, MemWrite]>:$second_moment,
                       Arg<Transformer_State, "", [MemRead]>:$optimizer);
  let assemblyFormat = "operands attr-dict `:` type($weight)";
}

#endif
