// Ops that move no token and do no arithmetic. They leave the batch and length axes alone.
#ifndef LLMC_TRANSFORMER_SHAPE_OPS
#define LLMC_TRANSFORMER_SHAPE_OPS

include "dialects/Transformer/Base.td"

class Transformer_ViewOp<string mnemonic, list<Trait> traits = [], Trait sharding = Shardable>
    : Transformer_MathOp<mnemonic, traits # [Decomposes, Elemental, View], sharding>;

def Transformer_ReshapeOp : Transformer_ViewOp<"reshape", [Columnwise, Differentiable]> {
  let summary = "Regroups a token's elements, in row-major order";
  let arguments = (ins Transformer_Activation:$input);
  let results = (outs Transformer_Activation:$result);
  let builders = [OpBuilder<(ins "::mlir::Value":$input, "::llvm::ArrayRef<int64_t>":$tokenShape), [{
    build($_builder, $_state, withTokenShape(input.getType(), tokenShape), input);
  }]>];
  let assemblyFormat = "$input attr-dict `:` type($input) `to` type($result)";
  let hasVerifier = 1;
}

def Transformer_SliceOp
    : Transformer_ViewOp<"slice", [Differentiable, InferTypeOpAdaptor], ShardableWithSizes> {
  let summary = "Takes the elements from `begin` up to `end` of the last axis";
  let arguments = (ins Transformer_Activation:$input, I64Attr:$begin, I64Attr:$end);
  let results = (outs Transformer_Activation:$result);
  let assemblyFormat = "$input `from` $begin `to` $end attr-dict `:` type($input)";
  let hasVerifier = 1;
}

def Transformer_ConcatOp
    : Transformer_MathOp<"concat", [Decomposes, Differentiable, Elemental, InferTypeOpAdaptor]> {
  let summary = "Joins activations along the last axis";
  let arguments = (ins Variadic<Transformer_Activation>:$inputs);
  let results = (outs Transformer_Activation:$result);
  let assemblyFormat = "$inputs attr-dict `:` type($inputs)";
  let hasVerifier = 1;
}

def Transformer_BroadcastOp : Transformer_ViewOp<"broadcast", [Differentiable]> {
  let summary = "Repeats a tensor to fill a larger shape";
  let description = [{
    The input's static axes line up with the result's last ones, and an axis of size 1 stretches.
    So a weight spreads over all tokens, and a `?x?xD` activation over the heads of `?x?xHxD`.
  }];
  let arguments = (ins AnyTypeOf<[Transformer_Floats, Transformer_TokenFloats], "activation or static f32 tensor",
                                 "::mlir::RankedTensorType">:$input);
  let results = (outs Transformer_Activation:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `to` type($result)";
  let hasVerifier = 1;
}

def Transformer_SplatOp : Transformer_ViewOp<"splat"> {
  let summary = "An activation whose elements all have one value";
  let arguments = (ins F32Attr:$value);
  let results = (outs Transformer_Activation:$result);
  let assemblyFormat = "custom<Float>($value) attr-dict `:` type($result)";
}

#endif
