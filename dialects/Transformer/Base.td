#ifndef LLMC_TRANSFORMER_BASE
#define LLMC_TRANSFORMER_BASE

include "dialects/Interfaces/Interfaces.td"
include "dialects/Transformer/Enums.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Transformer_Dialect : Dialect {
  let name = "transformer";
  let cppNamespace = "::llmc::transformer";
  let summary = "Decoder-only language models, as one forward function";
  let description = [{
    An activation is `tensor<?x?x...xf32>`: batch, length, then static axes. The two dynamic sizes
    are the same throughout a function, so no op takes them as operands. In a derived step they
    mean replica and packed tokens, and a tensor with the encoding `"sequences"` or `"picks"` has one
    row for each sequence, or for each token that is picked, instead.

    Values are f32 here. The compile's data type decides how they are stored.
    Elementwise work uses `arith` and `math` on tensors. Any op may have a `scope` string, which
    names it in reports.

    A model may use the ops that `docs/writing-models.md` lists. Only the compiler writes the
    others.
  }];
  let useDefaultTypePrinterParser = 1;
  let useDefaultAttributePrinterParser = 1;
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::func::FuncDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect", "::mlir::tensor::TensorDialect"
  ];
}

def Transformer_State : TypeDef<Transformer_Dialect, "State"> {
  let mnemonic = "state";
  let summary = "memory that outlives a step, in a layout that only kernels know";
}

def Transformer_Encoded : TypeDef<Transformer_Dialect, "Encoded"> {
  let mnemonic = "encoded";
  let summary = "the element of a matrix that is stored as codes with scales";
  let description = [{ `name` is that of an encoding of `kernels/abi/Encoding.h`. }];
  let parameters = (ins StringRefParameter<>:$name);
  let assemblyFormat = "`<` $name `>`";
}

class Transformer_Tensor<Type element, string check, string summary>
    : Type<And<[RankedTensorOf<[element]>.predicate,
                CPred<"::llmc::transformer::" # check>]>, summary, "::mlir::RankedTensorType">;

def Transformer_Activation
    : Transformer_Tensor<F32, "hasTokenAxes($_self, 3, 8)", "activation (tensor<?x?x...xf32>)">;
def Transformer_Hidden
    : Transformer_Tensor<F32, "hasTokenAxes($_self, 3, 3)", "tensor<?x?xNxf32>">;
def Transformer_Heads
    : Transformer_Tensor<F32, "hasTokenAxes($_self, 4, 4)", "tensor<?x?xHxDxf32>">;
def Transformer_TokenFloats
    : Transformer_Tensor<F32, "hasTokenAxes($_self, 2, 2)", "tensor<?x?xf32>">;
def Transformer_TokenIntegers
    : Transformer_Tensor<I32, "hasTokenAxes($_self, 2, 2)", "tensor<?x?xi32>">;
def Transformer_ExpertIds
    : Transformer_Tensor<I32, "hasTokenAxes($_self, 3, 3)", "tensor<?x?xKxi32>">;
def Transformer_Vector : Transformer_Tensor<F32, "isStatic($_self, 1, 1)", "tensor<Nxf32>">;
def Transformer_Matrix : Transformer_Tensor<F32, "isStatic($_self, 2, 2)", "tensor<NxKxf32>">;
def Transformer_Stack : Transformer_Tensor<F32, "isStatic($_self, 3, 3)", "tensor<ExNxKxf32>">;
def Transformer_Parameter
    : Transformer_Tensor<F32, "isStatic($_self, 1, 3)", "static f32 tensor of rank 1 to 3">;
def Transformer_Floats : AnyTypeOf<[Transformer_Activation, Transformer_Parameter],
                                   "activation or static f32 tensor", "::mlir::RankedTensorType">;

def Transformer_Rate : ConfinedAttr<F32Attr, [AttrConstraint<
    CPred<"::llmc::transformer::isRate(::llvm::cast<::mlir::FloatAttr>($_self))">, "from 0 to 1">]>;

class Transformer_Op<string mnemonic, list<Trait> traits = []>
    : Op<Transformer_Dialect, mnemonic, traits>;

defvar Shardable = DeclareOpInterfaceMethods<ShardingOpInterface>;
// The same for an op whose attributes state sizes.
defvar ShardableWithSizes = DeclareOpInterfaceMethods<ShardingOpInterface, ["adaptToShares"]>;

// An op of a model's mathematics: it has a cost and a sharding rule.
class Transformer_MathOp<string mnemonic, list<Trait> traits = [], Trait sharding = Shardable>
    : Transformer_Op<mnemonic, traits # [Pure, ForModels, sharding,
                                         DeclareOpInterfaceMethods<CostOpInterface>]>;

defvar Decomposes = DeclareOpInterfaceMethods<DecomposableOpInterface>;
defvar Differentiable = DeclareOpInterfaceMethods<DifferentiableOpInterface>;
defvar NamesResults = DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>;
defvar Costed = DeclareOpInterfaceMethods<CostOpInterface>;
defvar OnSequences = DeclareOpInterfaceMethods<SequenceOpInterface>;
defvar Composite = DeclareOpInterfaceMethods<CompositeOpInterface>;

class StorageCodes<string codes> : NativeOpTrait<"HasStorageCodes"> {
  let cppNamespace = "::llmc";
  let extraConcreteClassDeclaration =
      "static ::llvm::StringRef getStorageCodes() { return \"" # codes # "\"; }";
}
class Tuned<string codes> : TraitList<[TunedOpInterface, StorageCodes<codes>]>;

// What attention has in common with the ops of its forms. Their operands end in `per_head`.
defvar Transformer_AttentionAttributes =
    (ins F32Attr:$scale, OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$window,
         OptionalAttr<F32Attr>:$soft_cap, UnitAttr:$sinks, OptionalAttr<I64Attr>:$model_width,
         OptionalAttr<Transformer_Rate>:$dropout);
defvar Transformer_AttentionOptions =
    !con((ins Variadic<Transformer_Vector>:$per_head), Transformer_AttentionAttributes);
// With `dropout`, the last operand has a seed for each token and head.
defvar Transformer_PackedAttentionOptions =
    !con((ins Variadic<Transformer_Floats>:$per_head), Transformer_AttentionAttributes);
defvar Transformer_AttentionOptionsFormat = [{
  `scale` custom<Float>($scale) (`window` $window^)? (`soft_cap` custom<Float>($soft_cap)^)?
  (`dropout` custom<Float>($dropout)^)?
  `` custom<PerHead>($per_head, type($per_head), $sinks) (`scores` $scores^)?
}];
class Transformer_AttentionLike {
  dag regions = (region MaxSizedRegion<1>:$scores);
  code extraClassDeclaration = [{
    /// Each is null if the op has none.
    ::mlir::Value getSinkLogits() { return getSinks() ? getPerHead().front() : ::mlir::Value(); }
    ::mlir::Value getHeadValues() {
      const auto rest = getPerHead().drop_front(getSinks() ? 1 : 0).drop_back(getSeeds() ? 1 : 0);
      return rest.empty() ? ::mlir::Value() : rest.back();
    }
    ::mlir::Value getSeeds() {
      const bool has = !getPerHead().empty() && hasTokenAxes(getPerHead().back().getType());
      return has ? getPerHead().back() : ::mlir::Value();
    }
  }];
}
defvar Transformer_PackedAttentionOperands =
    (ins Transformer_Heads:$query, Transformer_Heads:$key, Transformer_Heads:$value,
         Transformer_TokenIntegers:$positions, Transformer_State:$starts);

#endif
