// What the general road's kernels have in common on the CPU and on CUDA.
#pragma once

#include "compiler/Codegen/Codegen.h"
#include "compiler/Codegen/Decompose.h"
#include "compiler/Codegen/ElementEmitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace llmc {

/// A kernel that has been started, with its results seen as lines: runs of the last axis. A target
/// adds how its threads share the lines.
class KernelFrame {
protected:
  /// The kernel takes a pointer for each buffer of the decomposed `routine`, and then `scalars`.
  KernelFrame(mlir::ModuleOp code, mlir::func::FuncOp routine, mlir::TypeRange scalars)
      : builder_(mlir::ImplicitLocOpBuilder::atBlockEnd(routine.getLoc(), code.getBody())),
        index_(builder_), routine_(routine),
        buffers_(routine.getNumArguments() + routine.getNumResults()),
        kernel_(startFunction(builder_, routine.getName(), buffers_, scalars)),
        emitter_(builder_, routine, kernel_.getArguments().take_front(buffers_)),
        type_(emitter_.storedTensor(0).getType()) {
    const llvm::ArrayRef<int64_t> shape = transformer::tokenShape(type_);
    lineShape_ = shape.empty() ? shape : shape.drop_back();
    lineLength_ = shape.empty() ? 1 : shape.back();
    for (auto generic : routine.getOps<mlir::linalg::GenericOp>())
      if (generic->hasAttr(kRowStatistic))
        statistics_.push_back(generic);
  }

  int64_t linesPerRow() const { return mlir::ShapedType::getNumElements(lineShape_); }

  mlir::Value toIndex(mlir::Value integer) {
    return mlir::arith::IndexCastUIOp::create(builder_, builder_.getIndexType(), integer);
  }

  /// All but the last.
  llvm::SmallVector<mlir::Value> indicesOf(mlir::Value line) {
    return index_.inRow(type_, index_.divide(line, linesPerRow()),
                        index_.split(index_.remainder(line, linesPerRow()), lineShape_));
  }

  void storeResults(mlir::ValueRange indices) {
    for (unsigned result = 0; result < routine_.getNumResults(); ++result)
      emitter_.store(result, indices);
  }

  void storeInLine(llvm::SmallVector<mlir::Value> indices, mlir::Value column) {
    if (!transformer::tokenShape(type_).empty())
      indices.push_back(column);
    storeResults(indices);
  }

  /// See kLaunchAttribute.
  void setLaunch(int64_t threads, int64_t multiplier, int64_t divisor) {
    kernel_->setAttr(kLaunchAttribute,
                     builder_.getDenseI64ArrayAttr({threads, multiplier, divisor}));
  }

  mlir::ImplicitLocOpBuilder builder_;
  Indices index_;
  mlir::func::FuncOp routine_;
  size_t buffers_;
  mlir::func::FuncOp kernel_;
  ElementEmitter emitter_;
  mlir::Type type_; ///< Of a tensor that is stored; all have its shape.
  llvm::ArrayRef<int64_t> lineShape_;
  int64_t lineLength_ = 1;
  llvm::SmallVector<mlir::linalg::GenericOp> statistics_;
};

} // namespace llmc
