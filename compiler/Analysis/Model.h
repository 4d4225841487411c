// Facts about a whole module, and the names of the functions that derivation makes.
#pragma once

#include "dialects/Transformer/Transformer.h"
#include "kernels/abi/Encoding.h"

namespace llmc {

inline constexpr llvm::StringLiteral kPrefill = "prefill", kDecode = "decode", kScore = "score";

inline constexpr llvm::StringLiteral kTrain = "train", kEvaluate = "evaluate", kUpdate = "update";
inline constexpr llvm::StringLiteral kSettle = "settle", kBackward = "backward";

/// The nested module of generated functions. Each has the name of its routine.
inline constexpr llvm::StringLiteral kCodeModule = "code";

/// Marks the functions of training.
inline constexpr llvm::StringLiteral kTraining = "transformer.training";
/// Marks an op that the backward pass runs a second time. It is no work of the model's.
inline constexpr llvm::StringLiteral kRecomputed = "transformer.recomputed";
/// On the module: the targets that LoRA adapted, as PEFT would list them.
inline constexpr llvm::StringLiteral kLoraTargets = "transformer.lora_targets";

/// On the module, until the raise stage ends: by stored name, the checkpoint's quantized tensors.
/// Each has a list of words: its encoding's name, and perhaps the two below.
inline constexpr llvm::StringLiteral kStoredEncodings = "transformer.stored_encodings";
inline constexpr llvm::StringLiteral kStoredTransposed = "transposed",
                                     kStoredScattered = "scattered";

/// On a derived `transformer.layer`: its place in @forward. Layers of one place share caches.
inline constexpr llvm::StringLiteral kLayerSite = "transformer.site";

/// The module's `transformer.model`. Reports an error and returns null unless there is just one.
transformer::ModelOp findModel(mlir::ModuleOp module);

DataType dataTypeOf(mlir::Type element);
mlir::Type elementTypeOf(DataType type, mlir::MLIRContext *context);
/// Of a matrix whose elements are stored as `element`.
Encoding encodingOf(mlir::Type element);
/// Nothing for a weight that is kept as floats.
std::optional<Encoding> encodingOf(transformer::WeightOp weight);

/// Such as "mlp": relative to its layer, if the op is in a layer's function. May be empty.
llvm::StringRef scopeOf(mlir::Operation *op);
mlir::Location withScope(mlir::Location location, mlir::StringAttr scope);

/// An `arith` or `math` op applied to each element.
bool isElementwise(mlir::Operation *op);

/// A LoRA factor, whether it is trained or served.
bool isAdapterFactor(transformer::WeightOp weight);

/// Whether `op` is a function of training, or inside one.
bool isTraining(mlir::Operation *op);

/// A weight's name with a number in the place of "{layer}" or "{expert}".
std::string substitute(std::string name, llvm::StringRef placeholder, int64_t number);

/// Sets a function's type from its block.
void updateSignature(mlir::func::FuncOp function);

/// Erases the ops in `block` whose results nothing needs.
void eraseDeadOps(mlir::Block &block);

} // namespace llmc
