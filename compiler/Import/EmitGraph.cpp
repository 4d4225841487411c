#include "compiler/Import/EmitGraph.h"

#include "dialects/Transformer/Transformer.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace llmc {
namespace {
using namespace transformer;

Type typeOf(Builder &builder, const models::Type &type) {
  using Element = models::Type::Element;
  SmallVector<int64_t> shape(type.isPerToken ? kTokenAxes : 0, ShapedType::kDynamic);
  llvm::append_range(shape, type.shape);
  return RankedTensorType::get(shape,
                               type.element == Element::F32
                                   ? Type(builder.getF32Type())
                                   : builder.getIntegerType(type.element == Element::I1 ? 1 : 32));
}

/// Its `name` decides which enum a keyword is of.
struct AttributeMaker {
  Builder &builder;
  StringRef name;

  Attribute operator()(bool /*isSet*/) const { return builder.getUnitAttr(); }
  Attribute operator()(int64_t number) const { return builder.getI64IntegerAttr(number); }
  Attribute operator()(float number) const { return builder.getF32FloatAttr(number); }
  Attribute operator()(const std::vector<float> &numbers) const {
    return builder.getDenseF32ArrayAttr(numbers);
  }
  Attribute operator()(const std::string &text) const {
    const StringAttr plain = builder.getStringAttr(text);
    return name == "callee" ? Attribute(FlatSymbolRefAttr::get(plain)) : Attribute(plain);
  }
  Attribute operator()(const models::Keyword &keyword) const {
    MLIRContext *context = builder.getContext();
    if (name == "function")
      return NonlinearityAttr::get(context, symbolizeNonlinearity(keyword.text).value());
    if (name == "kind")
      return ReductionAttr::get(context, symbolizeReduction(keyword.text).value());
    return arith::CmpFPredicateAttr::get(context,
                                         arith::symbolizeCmpFPredicate(keyword.text).value());
  }
};

func::FuncOp emitFunction(OpBuilder &outer, const models::Function &function) {
  const auto named = [&](StringRef name) { return NameLoc::get(outer.getStringAttr(name)); };
  auto result = func::FuncOp::create(outer, named(function.name), function.name,
                                     outer.getFunctionType({}, {}));
  Block &body = result.getBody().emplaceBlock();
  for (const auto &[name, type] : function.arguments)
    body.addArgument(typeOf(outer, type), named(name));

  OpBuilder builder = OpBuilder::atBlockEnd(&body);
  std::vector<Operation *> ops;
  for (const models::Node &node : function.nodes) {
    OperationState state(named(node.name), node.op);
    for (const auto [from, number] : node.operands)
      state.addOperands(from == models::Operand::kArgument ? Value(body.getArgument(number))
                                                           : ops[from]->getResult(number));
    for (const models::Type &type : node.results)
      state.addTypes(typeOf(builder, type));
    for (const auto &[name, value] : node.attributes)
      state.addAttribute(name, std::visit(AttributeMaker{builder, name}, value));
    if (!node.scope.empty())
      state.addAttribute(kScopeAttribute, builder.getStringAttr(node.scope));
    if (state.name.hasTrait<OpTrait::OneRegion>())
      state.addRegion();
    ops.push_back(builder.create(state));
  }
  result.setType(builder.getFunctionType(body.getArgumentTypes(), ops.back()->getOperandTypes()));
  return result;
}

} // namespace

void emitGraph(OpBuilder &builder, const models::Graph &graph) {
  for (const models::Function &layer : graph.layers)
    emitFunction(builder, layer).setPrivate();
  emitFunction(builder, graph.forward);
}

} // namespace llmc
