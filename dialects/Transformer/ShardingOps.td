// How tensors are divided between the ranks of a mesh, and the ops that move them between ranks.
#ifndef LLMC_TRANSFORMER_SHARDING_OPS
#define LLMC_TRANSFORMER_SHARDING_OPS

include "dialects/Transformer/Base.td"

def Transformer_Sharding : AttrDef<Transformer_Dialect, "Sharding"> {
  let mnemonic = "sharding";
  let summary = "What each rank has of a tensor";
  let description = [{
    There is an entry for each prime axis of the mesh. `whole`: the ranks along it have the same
    values. `sum`, `max`: their values still have to be combined so. A number N: with the static
    elements in row-major order and seen as [N, the axis's size, the rest], a rank has those whose
    middle index is its coordinate. An activation's replicas are always split on the batch axis,
    which is written `whole`.

    ```mlir
    #transformer.sharding<whole, 1, sum>
    ```
  }];
  let parameters = (ins ArrayRefParameter<"int64_t">:$states);
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{
    static constexpr int64_t kWhole = 0, kSum = -1, kMax = -2;
  }];
}

def Transformer_Cut : AttrDef<Transformer_Dialect, "Cut"> {
  let mnemonic = "cut";
  let summary = "Deals out one static dimension to the `ranks` along a prime axis, `run` at a time";
  let parameters = (ins "int64_t":$dimension, "int64_t":$axis, "int64_t":$ranks, "int64_t":$run);
  let assemblyFormat = "`<` struct(params) `>`";
}
defvar Transformer_Cuts = TypedArrayAttrBase<Transformer_Cut, "cuts, the shortest run first">;

def Transformer_ShardOp : Transformer_MathOp<"shard", [
    Differentiable, AllTypesMatch<["input", "result"]>]> {
  let summary = "Asks for an activation to be split over mesh axes";
  let description = [{
    There is a string for each static dimension, with its axes: none, one, or several with commas.
    The weights that the split reaches follow it. Without a mesh the op does nothing.

    ```mlir
    %split = transformer.shard %heads ["model", ""] : tensor<?x?x8x64xf32>
    ```
  }];
  let arguments = (ins Transformer_Activation:$input, StrArrayAttr:$axes);
  let results = (outs Transformer_Activation:$result);
  let assemblyFormat = "$input $axes attr-dict `:` type($input)";
  let hasVerifier = 1;
}

def Transformer_ReshardOp : Transformer_Op<"reshard", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "The same tensor, divided differently. Gone after partitioning";
  let arguments = (ins AnyRankedTensor:$input, StrAttr:$cause, UnitAttr:$expected);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$input (`expected` $expected^)? `because` $cause attr-dict `:` type($input)";
}

def Transformer_CollectiveOp : Transformer_Op<"collective", [
    Pure, Costed, DeclareOpInterfaceMethods<TunedOpInterface>]> {
  let summary = "Exchanges a tensor within each group of ranks";
  let description = [{
    `axes` has a bit for each prime axis on which the `ranks` of a group differ. A scattering
    collective deals its input's elements out to them, `scatter_run` at a time, and a gathering one
    takes `gather_run` from each in turn. With `narrow`, elements travel as matmuls read them.
  }];
  let arguments = (ins Transformer_Exchange:$kind, AnyRankedTensor:$input, I64Attr:$axes,
                       I64Attr:$ranks, DefaultValuedAttr<I64Attr, "0">:$scatter_run,
                       DefaultValuedAttr<I64Attr, "0">:$gather_run, UnitAttr:$narrow, StrAttr:$cause);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $kind $input `axes` $axes `ranks` $ranks (`narrow` $narrow^)? `because` $cause attr-dict
    `:` type($input) `to` type($result)
  }];
}

def Transformer_TotalSquaresOp : Transformer_Op<"total_squares", [Costed, Tuned<"">]> {
  let summary = "Adds up the optimizer's sum of squares over all ranks";
  let arguments = (ins Arg<Transformer_State, "", [MemRead, MemWrite]>:$optimizer, I64Attr:$axes);
  let assemblyFormat = "$optimizer `axes` $axes attr-dict";
}

// `coordinates` is the step array of that name.
class Transformer_RankOp<string mnemonic, list<Trait> traits = []>
    : Transformer_Op<mnemonic, traits # [Pure, Costed, Decomposes, Elemental]> {
  let arguments = (ins AnyRankedTensor:$input, 1DTensorOf<[I32]>:$coordinates,
                       Transformer_Cuts:$cuts);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $input `at` $coordinates $cuts attr-dict `:` type($input) `,` type($coordinates) `to` type($result)
  }];
}

def Transformer_KeepShareOp : Transformer_RankOp<"keep_share", [View]> {
  let summary = "This rank's part of a tensor that it has whole";
}

def Transformer_LocalIdsOp : Transformer_RankOp<"local_ids"> {
  let summary = "For each id into a dimension that is cut, its place in the share that holds it";
}

def Transformer_OwnsIdsOp : Transformer_RankOp<"owns_ids"> {
  let summary = "1 for each id that this rank's share holds and else 0, on a new last axis of size 1";
}

def Transformer_OwnExpertsOp : Transformer_RankOp<"own_experts"> {
  let summary = "`local_ids` for the experts that this rank holds, and -1 for the others";
  let description = [{ An expert matmul skips such an assignment, and leaves its row undefined. }];
}

def Transformer_KeepOwnedOp : Transformer_Op<"keep_owned", [
    Pure, Shardable, AllTypesMatch<["input", "result"]>]> {
  let summary = "Zeroes the assignments that other ranks own. Gone after partitioning";
  let description = [{ The ranks along the axes of `cuts` then have partial sums of the whole. }];
  let arguments = (ins Transformer_Activation:$input, Transformer_ExpertIds:$experts,
                       Transformer_Cuts:$cuts);
  let results = (outs Transformer_Activation:$result);
  let assemblyFormat = "$input `by` $experts $cuts attr-dict `:` type($input) `,` type($experts)";
}

def Transformer_ColumnIdsOp : Transformer_Op<"column_ids", [
    Pure, Costed, Decomposes, Elemental, View]> {
  let summary = "The vector 0, 1, 2 and so on";
  let results = (outs Transformer_Vector:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Transformer_HeldOp : Transformer_Op<"held", [Pure, BufferSource]> {
  let summary = "The elements that this rank holds of a weight that the replicas divide";
  let arguments = (ins Transformer_Parameter:$weight);
  let results = (outs Transformer_Parameter:$result);
  let assemblyFormat = "$weight attr-dict `:` type($weight) `to` type($result)";
}

#endif
