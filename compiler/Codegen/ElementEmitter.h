// Writes scalar code for single elements of a routine's tensors.
#pragma once

#include "compiler/Codegen/Indices.h"
#include "dialects/Transformer/Transformer.h"
#include "kernels/abi/DataType.h"

#include <map>

namespace mlir::linalg {
class GenericOp;
} // namespace mlir::linalg

namespace llmc {

/// An element is computed from the linalg ops that define it, back to tensors that are in memory or
/// supplied. So the tensors in between never exist.
class ElementEmitter {
public:
  using Supplier = std::function<mlir::Value(mlir::ValueRange indices)>;

  /// `pointers` has one for each argument of `routine`, then for each result; unused ones may be
  /// null. The routine's ops must be decomposed.
  ElementEmitter(mlir::ImplicitLocOpBuilder &builder, mlir::func::FuncOp routine,
                 mlir::ValueRange pointers);

  void supply(mlir::Value tensor, Supplier supplier) { suppliers_[tensor] = std::move(supplier); }

  /// For code that goes through vectorizeAccesses(): short sums are unrolled, and neighbouring
  /// elements read neighbours wherever they can.
  void favorNeighbours() { favorsNeighbours_ = true; }

  mlir::Value element(mlir::Value tensor, mlir::ValueRange indices);

  /// The tensor whose elements result number `result` stores: for a cache write, its input.
  mlir::Value storedTensor(unsigned result);
  /// Computes one element of storedTensor(result) and stores it.
  void store(unsigned result, mlir::ValueRange indices);

  /// Runs a reduction over every `step`-th value of its last loop, from `first` on.
  mlir::Value reduce(mlir::linalg::GenericOp reduction, mlir::ValueRange indices, mlir::Value first,
                     int64_t step);

  /// Takes a reduction on from `running`, or from its start, over these values of its last loop.
  mlir::Value reduceAt(mlir::linalg::GenericOp reduction, mlir::ValueRange indices,
                       mlir::ValueRange places, mlir::Value running = {});

  /// Runs `emit`, which fills a nested block. Elements from there are not reused afterwards.
  void inNestedBlock(mlir::Block *block, llvm::function_ref<void()> emit);

private:
  mlir::Value compute(mlir::Value tensor, mlir::ValueRange indices);
  mlir::Value encodedElement(mlir::BlockArgument matrix, mlir::ValueRange indices);
  /// The number of a token's head among those of all pages, and its slot in the page.
  std::pair<mlir::Value, mlir::Value> placeInCache(transformer::CacheWriteOp write,
                                                   mlir::ValueRange indices);
  void storeCode(transformer::CacheWriteOp write, mlir::Value cache, DataType type,
                 mlir::ValueRange indices);
  mlir::Value evaluateBody(mlir::linalg::GenericOp generic, mlir::ValueRange loops,
                           mlir::Value running);
  mlir::Value concatElement(mlir::Operation *concat, mlir::ValueRange indices);
  mlir::Value constantElement(mlir::DenseElementsAttr values, mlir::ValueRange indices);
  mlir::Value offsetOf(mlir::Type type, mlir::ValueRange indices);
  /// In a cache that has a row of `type` in each page.
  mlir::Value offsetInPage(mlir::Type type, mlir::Value pages, mlir::ValueRange indices);
  mlir::Value offsetInCache(transformer::CacheWriteOp write, mlir::ValueRange indices);
  mlir::Value address(mlir::Value pointer, mlir::Type storage, mlir::Value offset);

  mlir::ImplicitLocOpBuilder &builder_;
  Indices index_;
  mlir::func::FuncOp routine_;
  llvm::SmallVector<mlir::Value> pointers_;
  bool favorsNeighbours_ = false;
  llvm::DenseMap<mlir::Value, Supplier> suppliers_;
  std::map<std::vector<const void *>, mlir::Value> known_; ///< By tensor and indices.
};

} // namespace llmc
