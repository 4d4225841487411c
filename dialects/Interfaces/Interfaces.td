// What passes may ask of an op, so that adding an op edits no pass.
#ifndef LLMC_INTERFACES
#define LLMC_INTERFACES

include "mlir/IR/OpBase.td"

class LlmcOpInterface<string name> : OpInterface<name> { let cppNamespace = "::llmc"; }

def CostOpInterface : LlmcOpInterface<"CostOpInterface"> {
  let description = [{ The arithmetic that an op does for one token. }];
  let methods = [InterfaceMethod<"", "::llmc::TokenCost", "getTokenCost">];
}

def ShardingOpInterface : LlmcOpInterface<"ShardingOpInterface"> {
  let description = [{ How the axes of an op's operands and results correspond. }];
  let methods = [
    InterfaceMethod<"", "::llmc::FactorRule", "getFactorRule">,
    InterfaceMethod<"Brings attributes in line with operands and results that are now one rank's.",
                    "void", "adaptToShares", (ins "::mlir::TypeRange":$wholeOperands), "", "return;">
  ];
}

def DecomposableOpInterface : LlmcOpInterface<"DecomposableOpInterface"> {
  let description = [{
    Builds the op's results from simpler ops. A composite gives primitive ops, and a primitive gives
    `linalg` and `tensor` ops, from which code is generated for any target.
  }];
  let methods = [InterfaceMethod<"", "::llvm::SmallVector<::mlir::Value>", "decompose",
                                 (ins "::mlir::ImplicitLocOpBuilder &":$builder)>];
}

def DifferentiableOpInterface : LlmcOpInterface<"DifferentiableOpInterface"> {
  let description = [{
    The op's reverse-mode derivative: from the gradient of its first result, builds one for each
    operand, or null for an operand that has none. Those that nobody needs are erased afterwards.
  }];
  let methods = [InterfaceMethod<"", "::llvm::SmallVector<::mlir::Value>", "buildGradients",
                                 (ins "::mlir::ImplicitLocOpBuilder &":$builder,
                                      "::mlir::Value":$gradient)>];
}

def SequenceOpInterface : LlmcOpInterface<"SequenceOpInterface"> {
  let description = [{
    An op whose result for a token depends on the tokens before it. A model states it on whole
    sequences, and a step replaces it by one of two forms on packed ones. Any other op treats each
    token alone.
  }];
  let methods = [
    InterfaceMethod<"What a sequence must keep between steps.",
                    "::llvm::SmallVector<::llmc::StateShape>", "getStates">,
    InterfaceMethod<[{
        Builds the results for the tokens of one step, with a `transformer.cache` for each state.
        An op that touches one declares its effects.
      }], "::llvm::SmallVector<::mlir::Value>", "buildServingForm",
      (ins "::mlir::ImplicitLocOpBuilder &":$builder, "::mlir::ValueRange":$states)>,
    InterfaceMethod<"Builds the results for whole sequences, from ops that have derivatives.",
                    "::llvm::SmallVector<::mlir::Value>", "buildTrainingForm",
                    (ins "::mlir::ImplicitLocOpBuilder &":$builder)>
  ];
}

def TunedOpInterface : LlmcOpInterface<"TunedOpInterface"> {
  let description = [{
    An op that a kernel library runs. Its codes say how that kernel needs values stored: a letter
    for each operand, a colon, and one for each result. `n` is narrow, as the target's matmuls read
    their inputs; `w` is f32; `-` or no letter leaves it open.
  }];
  let methods = [InterfaceMethod<"", "::llvm::StringRef", "getStorageCodes">];
}

def CompositeOpInterface : LlmcOpInterface<"CompositeOpInterface"> {
  let description = [{ An op that stands for several primitive ones, under a fusion switch. }];
  let methods = [
    InterfaceMethod<"The switch that keeps it whole.", "::llmc::FusionSwitch", "getFusionSwitch">,
    InterfaceMethod<"Its name in reports.", "::llvm::StringRef", "getFusionName">
  ];
}

def PairwiseOpInterface : LlmcOpInterface<"PairwiseOpInterface"> {
  let description = [{
    Each column of the result reads the same column of operand 0 and one partner. A matmul whose
    weight rows are ordered so that partners are neighbours can take the op into its epilogue.
  }];
  let methods = [InterfaceMethod<"", "::llmc::ColumnPairing", "getColumnPairing">];
}

class LlmcTrait<string name> : NativeOpTrait<name> { let cppNamespace = "::llmc"; }

// The traits are described in Interfaces.h.
def ForModels : LlmcTrait<"ForModels">;
def Columnwise : LlmcTrait<"Columnwise">;
def Elemental : LlmcTrait<"Elemental">;
def View : LlmcTrait<"View">;
def RowReduction : LlmcTrait<"RowReduction">;
def BufferSource : LlmcTrait<"BufferSource">;
def Expands : LlmcTrait<"Expands">;
def SumsTokens : LlmcTrait<"SumsTokens">;

#endif
