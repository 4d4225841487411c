// The frame of a model: its limits, its checkpoint, its weights and its layers.
#ifndef LLMC_TRANSFORMER_MODEL_OPS
#define LLMC_TRANSFORMER_MODEL_OPS

include "dialects/Transformer/Base.td"
include "mlir/IR/SymbolInterfaces.td"

def Transformer_ModelOp : Transformer_Op<"model", [HasParent<"::mlir::ModuleOp">]> {
  let summary = "Names the model and states its limits";
  let description = [{
    A module has one, beside `func.func @forward`, which maps token ids (`tensor<?x?xi32>`) to
    logits. `dtype` is the storage type when the compile names none.

    ```mlir
    transformer.model "tiny" max_positions 2048 dtype bf16
    ```
  }];
  let arguments = (ins StrAttr:$name, ConfinedAttr<I64Attr, [IntPositive]>:$max_positions,
                       TypeAttrOf<AnyTypeOf<[F32, BF16, F16]>>:$dtype);
  let assemblyFormat = "$name `max_positions` $max_positions `dtype` $dtype attr-dict";
}

def Transformer_CheckpointOp : Transformer_Op<"checkpoint", [HasParent<"::mlir::ModuleOp">]> {
  let summary = "Says where the weights are, and how their names may be spelled";
  let description = [{
    `relative_path` is taken from the folder of the `.mlir` file and is tried before `path`.
    A stored name may have or lack `optional_prefix`. Stored tensors whose names end in one of
    `ignored`, or hold one that ends in a dot, are no weights. `ties` maps a weight's name to another under which it may be stored.
    `config` is the text of the config.json that was imported, to which weights are held.

    ```mlir
    transformer.checkpoint {relative_path = "weights", ties = {embed.weight = "head.weight"}}
    ```
  }];
  let arguments = (ins OptionalAttr<StrAttr>:$path, OptionalAttr<StrAttr>:$relative_path,
                       OptionalAttr<StrAttr>:$optional_prefix, OptionalAttr<StrArrayAttr>:$ignored,
                       OptionalAttr<DictionaryAttr>:$ties, OptionalAttr<StrAttr>:$config);
  let assemblyFormat = "attr-dict";
  let hasVerifier = 1;
}

def Transformer_WeightOp : Transformer_Op<"weight", [Pure, BufferSource]> {
  let summary = "A tensor of the checkpoint, by name";
  let description = [{
    In a layer's function, `{layer}` in the name stands for the layer's number. A result of rank 3
    whose name has `{expert}` stacks one stored matrix for each expert. A name has no other braces.
    `transposed` says that each matrix is stored with its two axes swapped. With `rows F of N`, the
    stored tensor has N entries along the result's first axis, and the result takes those from F on.
    For a result of rank 3 it is a matrix of N rows in equal blocks, each of which gives one matrix
    from its row F on.
    `depthwise` says that an [N, K] matrix is stored as [N, 1, K], as a `Conv1d` keeps its filters.
    A `buffer`, as in PyTorch, is a vector that training leaves as it is, and counts as no parameter.
    `sharded` gives the mesh axes of each of the result's dimensions, as `transformer.shard` does.

    The rest is set by the compiler, and a model cannot state it. `is` gives the role in training.
    `as` gives the encoding in which the device keeps a matrix. Its codes are the checkpoint's, or
    with `rounded` the loader makes them, in that encoding. One by row is always made so.
    `reads in_units` divides each column by a unit that the loader picks from the column's values.
    `reads units` gives those units, as a vector; `units_of` is then the stored matrix's row count.
    Likewise `reads sorted` brings each group's columns together, and `reads order` gives their numbers.

    ```mlir
    %w = transformer.weight "h.{layer}.mlp.c_fc.weight" transposed : tensor<3072x768xf32>
    ```
  }];
  let arguments = (ins StrAttr:$name, UnitAttr:$transposed, OptionalAttr<I64Attr>:$first_row,
                       OptionalAttr<I64Attr>:$stored_rows, OptionalAttr<StrArrayAttr>:$axes,
                       DefaultValuedAttr<Transformer_Role, "Role::Frozen">:$role,
                       OptionalAttr<StrAttr>:$encoding,
                       DefaultValuedAttr<Transformer_Reading, "WeightReading::Values">:$reading,
                       DefaultValuedAttr<I64Attr, "0">:$units_of, UnitAttr:$depthwise,
                       UnitAttr:$buffer, OptionalAttr<StrAttr>:$rounding);
  let results = (outs Transformer_Parameter:$result);
  let builders = [
    OpBuilder<(ins "::llvm::ArrayRef<int64_t>":$shape, "::llvm::StringRef":$name,
                   CArg<"bool", "false">:$transposed), [{
      build($_builder, $_state, ::mlir::RankedTensorType::get(shape, $_builder.getF32Type()), name,
            transposed, {}, {}, {}, Role::Frozen, {}, WeightReading::Values, 0, false, false, {});
    }]>
  ];
  let assemblyFormat = [{
    $name (`transposed` $transposed^)? (`depthwise` $depthwise^)? (`buffer` $buffer^)?
    (`rows` $first_row^ `of` $stored_rows)? (`is` $role^)?
    (`as` $encoding^)? (`rounded` $rounding^)? (`reads` $reading^)? (`sharded` $axes^)?
    attr-dict `:` type($result)
  }];
  let extraClassDeclaration = [{
    /// Whether it gives a fact about each column of the stored matrix, and none of its values.
    bool describesColumns() {
      return getReading() == WeightReading::Units || getReading() == WeightReading::Order;
    }
  }];
  let hasVerifier = 1;
}

def Transformer_PositionsOp : Transformer_Op<"positions", [Pure]> {
  let summary = "Each token's place in its sequence, from 0";
  let results = (outs Transformer_TokenIntegers:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Transformer_LayerOp : Transformer_Op<"layer", [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Applies a function as one numbered layer";
  let description = [{
    The number replaces `{layer}` in the function's weight names, and its scopes are reported
    under `layers.N`. Equal layers share one function, which is compiled once. Only `@forward` has
    layers; `func.call` serves for any other reuse.

    ```mlir
    %y = transformer.layer 3 @block(%x) : (tensor<?x?x64xf32>) -> tensor<?x?x64xf32>
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntNonNegative]>:$number, FlatSymbolRefAttr:$callee,
                       Variadic<AnyTypeOf<[AnyRankedTensor, Transformer_State]>>:$inputs);
  let results = (outs Variadic<AnyTypeOf<[AnyRankedTensor, Transformer_State]>>:$results);
  let assemblyFormat = [{
    $number $callee `(` $inputs `)` attr-dict `:` functional-type($inputs, $results)
  }];
}

#endif
