// Outlines fused regions as routines, keeping one of each.
#pragma once

#include "dialects/Exec/Exec.h"
#include "kernels/abi/Collective.h"

#include "llvm/ADT/StringMap.h"

namespace llmc {

class RoutineTable {
public:
  explicit RoutineTable(mlir::ModuleOp module) : symbols_(module) {}

  /// A routine that runs `region` on `inputs`. `storage` has the element type in memory of each
  /// input, then of each result.
  mlir::func::FuncOp outline(transformer::FusionOp region, mlir::ValueRange inputs,
                             mlir::ArrayAttr storage);

  /// A routine that stores a value of `type` again as another element type.
  mlir::func::FuncOp conversion(mlir::Location location, mlir::Type type, mlir::Type from,
                                mlir::Type to);

  /// Gathers a weight of which each replica holds `elements`.
  mlir::func::FuncOp gather(mlir::Location location, int64_t elements, mlir::Type storage,
                            llvm::StringRef weight);

  /// Adds up so many floats over the ranks on `axes`.
  mlir::func::FuncOp allReduce(mlir::Location location, int64_t elements, AxisSet axes,
                               llvm::StringRef cause);

private:
  mlir::func::FuncOp intern(mlir::OwningOpRef<mlir::func::FuncOp> routine, llvm::StringRef name,
                            transformer::FusionKind kind, mlir::ArrayAttr storage);

  mlir::SymbolTable symbols_;
  llvm::DenseMap<std::pair<mlir::Operation *, mlir::Attribute>, mlir::func::FuncOp> byRegion_;
  llvm::StringMap<mlir::func::FuncOp> byText_;
};

} // namespace llmc
