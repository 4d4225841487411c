// Gives the dropout of a train step its random draws.
#pragma once

#include "dialects/Transformer/Transformer.h"

namespace llmc {

/// Needs attention in its packed form. Layers share functions, so each that draws gets keys of its
/// own as a last argument.
void addNoise(mlir::SymbolTable &symbols, mlir::func::FuncOp train);

/// The kinds and rates of the module's noise, such as "activations 0.1, attention 0.1", or nothing.
std::string describeNoise(mlir::ModuleOp module);

} // namespace llmc
