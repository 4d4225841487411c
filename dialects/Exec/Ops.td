include "dialects/Transformer/Enums.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"

def Exec_Dialect : Dialect {
  let name = "exec";
  let cppNamespace = "::llmc::exec";
  let summary = "Scheduled steps: dispatches, copies and host tasks on buffers, ordered by events";
  let description = [{
    A program is a flat list that both targets run alike. Sizes stay symbolic, so one program serves
    every bucket. The work itself is in routines: functions of `transformer` ops that all equal
    layers share, whose `exec.storage` attribute gives the type in which each argument and result is
    stored.
  }];
  let useDefaultTypePrinterParser = 1;
  let useDefaultAttributePrinterParser = 1;
}

def Exec_Buffer : TypeDef<Exec_Dialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "dense memory";
}

def Exec_Share : AttrDef<Exec_Dialect, "Share"> {
  let mnemonic = "share";
  let summary = "The rows or columns of a stored tensor that one rank sees";
  let description = [{
    What `sharding` leaves of the `extent` from `first` on. Any past the tensor's end are zero.
  }];
  let parameters = (ins "int64_t":$first, "int64_t":$extent, "::mlir::Attribute":$sharding);
  let assemblyFormat = "`<` struct(params) `>`";
}

def Exec_Piece : AttrDef<Exec_Dialect, "Piece"> {
  let mnemonic = "piece";
  let summary = "Rows of a stored tensor, and where they go in a device weight";
  let description = [{
    For g < groups and r < rows, row `to + g * to_group + r * to_step` of the weight is row
    `from + g * from_group + r` of the tensor, starting at its column `column`. On a mesh the tensor
    is the rank's share of it, and only ranks at place `owner` on `owner_axes` have the piece.
  }];
  let parameters = (ins "::mlir::StringAttr":$tensor, "::mlir::DenseI64ArrayAttr":$shape,
                        "int64_t":$rows, DefaultValuedParameter<"int64_t", "1">:$groups,
                        DefaultValuedParameter<"int64_t", "0">:$from,
                        DefaultValuedParameter<"int64_t", "0">:$from_group,
                        DefaultValuedParameter<"int64_t", "0">:$to,
                        DefaultValuedParameter<"int64_t", "0">:$to_group,
                        DefaultValuedParameter<"int64_t", "1">:$to_step,
                        DefaultValuedParameter<"int64_t", "0">:$column,
                        DefaultValuedParameter<"bool", "false">:$transposed,
                        OptionalParameter<"ShareAttr">:$row_share,
                        OptionalParameter<"ShareAttr">:$column_share,
                        DefaultValuedParameter<"int64_t", "0">:$owner_axes,
                        DefaultValuedParameter<"int64_t", "0">:$owner);
  let assemblyFormat = "`<` struct(params) `>`";
}

class Exec_Op<string mnemonic, list<Trait> traits = []> : Op<Exec_Dialect, mnemonic, traits>;
class Exec_StepOp<string mnemonic> : Exec_Op<mnemonic, [HasParent<"ProgramOp">]>;
class Exec_BufferOp<string mnemonic> : Exec_StepOp<mnemonic> {
  let results = (outs Exec_Buffer:$result);
}

defvar Exec_Count = ConfinedAttr<I64Attr, [IntNonNegative]>;
defvar Exec_Stream = DefaultValuedAttr<ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<15>]>, "0">;
defvar Exec_When = DefaultValuedAttr<Transformer_When, "transformer::When::Always">;

def Exec_ProgramOp : Exec_Op<"program", [Symbol, IsolatedFromAbove, SingleBlock, NoTerminator,
                                         NoRegionArguments]> {
  let summary = "One kind of step: prefill, decode, score, train, backward, evaluate, update or settle";
  let description = [{
    Bucketing adds the lists of sizes, and memory planning the sizes of the arenas. The program of
    one pipeline stage has that number in its name, as in `decode.1`.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, OptionalAttr<DenseI64ArrayAttr>:$token_buckets,
                       OptionalAttr<DenseI64ArrayAttr>:$sequence_buckets,
                       OptionalAttr<DenseI64ArrayAttr>:$context_buckets,
                       OptionalAttr<I64Attr>:$arena_bytes, OptionalAttr<I64Attr>:$host_arena_bytes,
                       OptionalAttr<DenseI64ArrayAttr>:$pick_buckets,
                       DefaultValuedAttr<I64Attr, "0">:$stage,
                       DefaultValuedAttr<I64Attr, "0">:$parcel_bytes,
                       DefaultValuedAttr<I64Attr, "0">:$saved_bytes);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$sym_name attr-dict-with-keyword $region";
  let extraClassDeclaration = [{
    llvm::StringRef getPhase() { return getSymName().split('.').first; }
    /// The most rows of this kind in any bucket.
    int64_t maxRows(transformer::Rows rows);
  }];
  let hasRegionVerifier = 1;
}

def Exec_AllocOp : Exec_BufferOp<"alloc"> {
  let summary = "Memory for one value of the step, in the device's arena or the host's";
  let arguments = (ins Transformer_Rows:$rows, Exec_Count:$row_bytes, UnitAttr:$host,
                       OptionalAttr<I64Attr>:$offset);
  let assemblyFormat = "(`host` $host^)? $rows `x` $row_bytes (`at` $offset^)? attr-dict";
}

def Exec_ParcelOp : Exec_BufferOp<"parcel"> {
  let summary = "A place for a value on its way from or to another stage";
  let arguments = (ins Exec_Count:$offset);
  let assemblyFormat = "`at` $offset attr-dict";
}

def Exec_SavedOp : Exec_BufferOp<"saved"> {
  let summary = "A place for a value that a stage's train program leaves for its backward one";
  let arguments = (ins Exec_Count:$offset);
  let assemblyFormat = "`at` $offset attr-dict";
}

class Exec_TransferOp<string mnemonic> : Exec_StepOp<mnemonic> {
  let arguments = (ins Exec_Buffer:$buffer, Transformer_Rows:$rows, Exec_Count:$row_bytes);
  let assemblyFormat = "$buffer `,` $rows `x` $row_bytes attr-dict";
}

def Exec_ReceiveOp : Exec_TransferOp<"receive"> {
  let summary = "Fills a buffer from the stage before, or in a backward program from the next";
}

def Exec_SendOp : Exec_TransferOp<"send"> {
  let summary = "The other end of a `receive`, once the program is over";
}

def Exec_Encoded : Type<CPred<"::llvm::isa<::llmc::transformer::EncodedType>($_self)">, "codes">;

def Exec_WeightOp : Exec_BufferOp<"weight"> {
  let summary = "A matrix on the device, and the recipe that loads it";
  let description = [{
    Weights with equal recipes are one weight. If `shards` replicas divide it, the buffer has
    only this one's run of its elements.
  }];
  let arguments = (ins TypeAttrOf<2DTensorOf<[F32, BF16, F16, Exec_Encoded]>>:$layout,
                       TypedArrayAttrBase<Exec_Piece, "pieces">:$pieces,
                       DefaultValuedAttr<Transformer_Role, "transformer::Role::Frozen">:$role,
                       DefaultValuedAttr<I64Attr, "1">:$shards,
                       DefaultValuedAttr<Transformer_Reading,
                                         "transformer::WeightReading::Values">:$reading,
                       OptionalAttr<StrAttr>:$rounding);
  let assemblyFormat = [{
    $layout $pieces (`is` $role^)? (`rounded` $rounding^)? (`reads` $reading^)? attr-dict
  }];
}

def Exec_WeightStateOp : Exec_BufferOp<"weight_state"> {
  let summary = "One of the f32 arrays that training keeps beside a weight";
  let description = [{ A gradient still has to be summed over the ranks on `partial_axes`. }];
  let arguments = (ins Transformer_WeightArray:$array, Exec_Buffer:$weight,
                       DefaultValuedAttr<I64Attr, "0">:$partial_axes);
  let assemblyFormat = "$array `of` $weight attr-dict";
}

def Exec_CacheOp : Exec_BufferOp<"cache"> {
  let summary = "The pages of one state; all programs share those of equal number";
  let description = [{ `bytes` are those of a position, or with `per_sequence` of a sequence. }];
  let arguments = (ins Exec_Count:$number, Exec_Count:$bytes,
                       DefaultValuedAttr<I64Attr, "0">:$window, UnitAttr:$per_sequence);
  let assemblyFormat = [{
    $number `bytes` $bytes (`window` $window^)? (`per_sequence` $per_sequence^)? attr-dict
  }];
}

def Exec_StepArrayOp : Exec_BufferOp<"step_array"> {
  let summary = "One of the arrays through which the host drives a step";
  let arguments = (ins Transformer_StepArray:$array, DefaultValuedAttr<I64Attr, "0">:$window);
  let assemblyFormat = "$array (`window` $window^)? attr-dict";
}

def Exec_OffloadOp : Exec_Op<"offload", [HasParent<"::mlir::ModuleOp">]> {
  let summary = "Says that the serving or the training programs keep model data off the device";
  let description = [{
    Such data lives in the store, and passes through the pool, on the device, in chunks.
    `kept` has triples of a store offset, a pool offset and a size: bytes that are in both places
    whenever a program starts or ends. `seconds` is the predicted time of the largest step.
  }];
  let arguments = (ins UnitAttr:$training, Exec_Count:$pool_bytes, Exec_Count:$store_bytes,
                       Exec_Count:$chunk_bytes, DenseI64ArrayAttr:$kept, F64Attr:$seconds);
  let assemblyFormat = "(`training` $training^)? attr-dict";
}

def Exec_OffloadedOp : Exec_StepOp<"offloaded"> {
  let summary = "Gives a weight, or an array beside it, a place in the store for all programs";
  let arguments = (ins Exec_Buffer:$array, Exec_Count:$offset);
  let assemblyFormat = "`of` $array `at` $offset attr-dict";
}

def Exec_StoreOp : Exec_BufferOp<"store"> {
  let summary = "A place in the store: pinned host memory, or for the CPU a file";
  let arguments = (ins Exec_Count:$offset);
  let assemblyFormat = "`at` $offset attr-dict";
}

def Exec_ChunkOp : Exec_BufferOp<"chunk"> {
  let summary = "Bytes of the pool, for one stay of a run of arrays on the device";
  let arguments = (ins Exec_Count:$bytes, Exec_Count:$offset);
  let assemblyFormat = "$bytes `at` $offset attr-dict";
}

def Exec_ViewOp : Exec_BufferOp<"view"> {
  let summary = "What follows so many bytes of a chunk";
  let arguments = (ins Exec_Buffer:$chunk, Exec_Count:$offset);
  let assemblyFormat = "$chunk `from` $offset attr-dict";
  let hasVerifier = 1;
}

def Exec_DispatchOp : Exec_StepOp<"dispatch"> {
  let summary = "Runs a routine on the device, or with `host` on the host";
  let description = [{ The buffers are the routine's arguments, then its results. }];
  let arguments = (ins FlatSymbolRefAttr:$routine, Variadic<Exec_Buffer>:$buffers,
                       Transformer_Rows:$rows, Exec_Stream:$stream, UnitAttr:$host,
                       DefaultValuedStrAttr<StrAttr, "">:$scope, Exec_When:$when);
  let assemblyFormat = [{
    (`host` $host^)? $routine `(` $buffers `)` `over` $rows (`on` $stream^)? (`if` $when^)?
    attr-dict
  }];
}

def Exec_CopyOp : Exec_StepOp<"copy"> {
  let summary = "Copies bytes between two buffers, either of which may be on the host";
  let arguments = (ins Exec_Buffer:$source, Exec_Buffer:$destination, Exec_Count:$bytes,
                       Exec_Stream:$stream, Exec_When:$when);
  let assemblyFormat = [{
    $bytes `from` $source `to` $destination (`on` $stream^)? (`if` $when^)? attr-dict
  }];
}

def Exec_ClearOp : Exec_StepOp<"clear"> {
  let summary = "Zeroes the first bytes of a buffer on the device";
  let arguments = (ins Exec_Buffer:$buffer, Exec_Count:$bytes, Exec_Stream:$stream,
                       Exec_When:$when);
  let assemblyFormat = "$bytes `of` $buffer (`on` $stream^)? (`if` $when^)? attr-dict";
}

def Exec_RecordOp : Exec_StepOp<"record"> {
  let summary = "Marks an event once the stream's earlier work is done";
  let arguments = (ins Exec_Count:$event, Exec_Stream:$stream);
  let assemblyFormat = "$event (`on` $stream^)? attr-dict";
}

def Exec_WaitOp : Exec_StepOp<"wait"> {
  let summary = "Holds the stream's later work until an event is marked";
  let arguments = (ins Exec_Count:$event, Exec_Stream:$stream);
  let assemblyFormat = "$event (`on` $stream^)? attr-dict";
}
