// Appends named, scoped ops to one function of an imported model.
#pragma once

#include "dialects/Transformer/Transformer.h"
#include "models/Decoder.h"

namespace llmc {

class Emitter {
public:
  /// Borrows `decoder`. `weightPrefix` comes before every weight's name.
  Emitter(const models::Decoder &decoder, mlir::Block &body, std::string weightPrefix);

  /// The scope of the computing ops from here on.
  void enter(llvm::StringRef scope) { scope_ = builder_.getStringAttr(scope); }
  mlir::OpBuilder &builder() { return builder_; }
  mlir::FloatAttr number(double value) { return builder_.getF32FloatAttr(float(value)); }
  /// Null for none.
  mlir::FloatAttr number(std::optional<double> value) { return value ? number(*value) : nullptr; }

  /// An op that does no arithmetic. `name` is what its result is printed as.
  template <typename Op, typename... Arguments>
  Op unscoped(const llvm::Twine &name, Arguments &&...arguments) {
    return Op::create(builder_, mlir::NameLoc::get(builder_.getStringAttr(name)),
                      std::forward<Arguments>(arguments)...);
  }

  template <typename Op, typename... Arguments>
  Op compute(const llvm::Twine &name, Arguments &&...arguments) {
    Op op = unscoped<Op>(name, std::forward<Arguments>(arguments)...);
    op->setAttr(transformer::kScopeAttribute, scope_);
    return op;
  }

  /// The stored tensor "module.weight".
  mlir::Value weight(const llvm::Twine &name, const std::string &module,
                     llvm::ArrayRef<int64_t> shape, bool transposed = false);
  /// The model's kind of norm over the last axis, or `input` itself if `module` is empty.
  mlir::Value norm(const llvm::Twine &name, const std::string &module, mlir::Value input);
  /// One of a layer's matmuls, with its bias.
  mlir::Value project(const llvm::Twine &name, const models::Projection &projection,
                      mlir::Value input, int64_t outputs);

  /// The stored tensor "module.bias".
  mlir::Value bias(const llvm::Twine &name, const std::string &module, int64_t size);

private:
  const models::Decoder &decoder_;
  mlir::OpBuilder builder_;
  std::string weightPrefix_;
  mlir::StringAttr scope_;
};

/// Fills the function of a layer. Its arguments are the hidden state and, with RoPE, cos and sin.
void emitLayer(const models::Decoder &decoder, const models::Layer &layer, mlir::Block &body);

} // namespace llmc
