#include "compiler/Import/Emitter.h"

using namespace mlir;

namespace llmc {
using namespace transformer;

Emitter::Emitter(const models::Decoder &decoder, Block &body, std::string weightPrefix)
    : decoder_(decoder), builder_(OpBuilder::atBlockEnd(&body)),
      weightPrefix_(std::move(weightPrefix)) {}

Value Emitter::weight(const Twine &name, const std::string &module, ArrayRef<int64_t> shape,
                      bool transposed) {
  return unscoped<WeightOp>(name, shape, weightPrefix_ + module + ".weight", transposed);
}

Value Emitter::bias(const Twine &name, const std::string &module, int64_t size) {
  return unscoped<WeightOp>(name, ArrayRef(size), weightPrefix_ + module + ".bias");
}

Value Emitter::norm(const Twine &name, const std::string &module, Value input) {
  using Kind = models::Norm::Kind;
  if (module.empty())
    return input;
  const Value gain = weight(name + "_gain", module, {lastSize(input)});
  const FloatAttr epsilon = number(decoder_.norm.epsilon);
  if (decoder_.norm.kind == Kind::Layer) {
    const Value shift = bias(name + "_shift", module, lastSize(input));
    return compute<LayerNormOp>(name, input, gain, shift, epsilon);
  }
  const bool plusOne = decoder_.norm.kind == Kind::RmsPlusOne;
  return compute<RmsNormOp>(name, input, gain, epsilon,
                            plusOne ? builder_.getUnitAttr() : UnitAttr());
}

Value Emitter::project(const Twine &name, const models::Projection &projection, Value input,
                       int64_t outputs) {
  const Value matrix = weight(name + "_weight", projection.name, {outputs, lastSize(input)},
                              decoder_.inputMajorMatrices);
  if (!projection.bias)
    return compute<LinearOp>(name, input, matrix);
  const Value vector = bias(name + "_bias", projection.name, outputs);
  const Value matmul = compute<LinearOp>(name + "_matmul", input, matrix);
  return compute<BiasOp>(name, matmul, vector);
}

} // namespace llmc
