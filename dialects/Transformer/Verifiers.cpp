// Result types and verifiers. Inference runs while parsing, before any operand has been checked.
#include "dialects/Transformer/Transformer.h"

using namespace mlir;

namespace llmc::transformer {
namespace {

LogicalResult verifyPerColumn(Operation *op, StringRef name, Value vector, Value rows) {
  if (vector && lastSize(vector) != lastSize(rows))
    return op->emitOpError() << name << " has " << lastSize(vector) << " elements but rows have "
                             << lastSize(rows);
  return success();
}

LogicalResult verifyEpsilon(Operation *op, const APFloat &eps) {
  if (eps.isNegative())
    return op->emitOpError() << "eps is " << eps.convertToFloat() << " but must not be negative";
  return success();
}

int64_t outputsOf(Value weight, bool transposed) {
  const ArrayRef<int64_t> shape = tokenShape(weight.getType());
  return shape.size() < 2 ? 1 : shape[shape.size() - (transposed ? 1 : 2)];
}

LogicalResult verifyK(Operation *op, Value input, Value weight, bool transposed) {
  if (const int64_t sizeK = outputsOf(weight, !transposed); lastSize(input) != sizeK)
    return op->emitOpError() << "the weight takes " << sizeK << " inputs but rows have "
                             << lastSize(input);
  return success();
}

enum class FirstOperand : uint8_t { Ids, Activation };

/// Guards inference, which reads the operands' axes. A type that it made up from a wrong operand
/// would get the error reported at the result's next use.
LogicalResult requireAxes(std::optional<Location> location, ValueRange operands,
                          FirstOperand first) {
  if (operands.empty())
    return emitOptionalError(location, "expected at least one operand");
  const Type type = operands[0].getType();
  if (first == FirstOperand::Ids ? !hasTokenAxes(type, 2, 2) : !hasTokenAxes(type, 3))
    return emitOptionalError(location, "the first operand must be ",
                             first == FirstOperand::Ids ? "tensor<?x?xi32>"
                                                        : "an activation (tensor<?x?x...xf32>)",
                             ", but is ", type);
  for (const Type other : operands.drop_front().getTypes())
    if (!hasTokenAxes(other, 3) && !isStatic(other, 1, 3))
      return emitOptionalError(location,
                               "expected an activation or a static tensor, with sizes from 1 to ",
                               kMaxAxisSize, ", but got ", other);
  return success();
}

/// For an axis whose size comes from attributes.
LogicalResult requireSize(std::optional<Location> location, StringRef what, int64_t size) {
  if (size < 1 || size > kMaxAxisSize)
    return emitOptionalError(location, what, " is ", size, " but must be from 1 to ", kMaxAxisSize);
  return success();
}

} // namespace

LogicalResult CheckpointOp::verify() {
  for (const NamedAttribute tie : getTies().value_or(DictionaryAttr::get(getContext())))
    if (!isa<StringAttr>(tie.getValue()))
      return emitOpError() << "ties " << tie.getName() << " to " << tie.getValue()
                           << ", which is not a name";
  return success();
}

LogicalResult WeightOp::verify() {
  const int64_t rank = getType().getRank();
  const bool stacks = getName().contains(kExpertPlaceholder);
  if (stacks && rank != 3)
    return emitOpError() << "stacks experts, so it needs rank 3, not " << rank;
  if (getTransposed() && rank == 1 && !describesColumns())
    return emitOpError() << "can only transpose a stored matrix, not a tensor of rank " << rank;
  if (getDepthwise() && (rank != 2 || getTransposed()))
    return emitOpError() << "is depthwise, so it must be a matrix that is not transposed";
  if (getBuffer() && rank != 1)
    return emitOpError() << "is a buffer, so it must be a vector";
  if (getAxes() && std::cmp_not_equal(getAxes()->size(), rank))
    return emitOpError() << "has rank " << rank << ", but names mesh axes for " << getAxes()->size()
                         << " dimensions";
  if (!getFirstRow() && !getStoredRows())
    return success();
  const int64_t first = getFirstRow().value_or(-1), stored = getStoredRows().value_or(0);
  const int64_t blocks = rank == 3 ? getType().getDimSize(0) : 1;
  const int64_t rows = getType().getDimSize(rank < 3 ? 0 : getTransposed() ? 2 : 1);
  if (stacks || first < 0 || stored < rows || stored > kMaxAxisSize || stored % blocks != 0 ||
      first > stored / blocks - rows)
    return emitOpError() << "cannot take " << rows << " rows from row " << first << " of " << stored
                         << " in a tensor of rank " << rank;
  return success();
}

LogicalResult ShardOp::verify() {
  if (const size_t rank = tokenShape(getType()).size(); getAxes().size() != rank)
    return emitOpError() << "has " << rank << " static dimensions, but names mesh axes for "
                         << getAxes().size();
  return success();
}

LogicalResult LayerOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto function = symbols.lookupNearestSymbolFrom<func::FuncOp>(*this, getCalleeAttr());
  if (!function || function.isExternal())
    return emitOpError() << getCalleeAttr() << " is not a function with a body";
  const auto used = FunctionType::get(getContext(), getOperandTypes(), getResultTypes());
  if (used != function.getFunctionType())
    return emitOpError() << "has type " << used << " but " << getCalleeAttr() << " has "
                         << function.getFunctionType();
  return success();
}

// Defines Op::inferReturnTypes by the overload of infer() for that op.
#define LLMC_INFER(Op, first)                                                                      \
  LogicalResult Op::inferReturnTypes(MLIRContext *, std::optional<Location> location, Adaptor op,  \
                                     SmallVectorImpl<Type> &types) {                               \
    return success(succeeded(requireAxes(location, op.getOperands(), FirstOperand::first)) &&      \
                   succeeded(infer(op, location, types)));                                         \
  }

namespace {

using Place = std::optional<Location>;
using Types = SmallVectorImpl<Type>;

LogicalResult giveRows(Types &types, Value like, ArrayRef<int64_t> shape) {
  types.push_back(withTokenShape(like.getType(), shape));
  return success();
}

LogicalResult infer(EmbeddingOp::Adaptor op, Place, Types &types) {
  return giveRows(types, op.getIds(), lastSize(op.getTable()));
}

LogicalResult infer(LinearOp::Adaptor op, Place, Types &types) {
  return giveRows(types, op.getInput(), outputsOf(op.getWeight(), op.getTransposed()));
}

LogicalResult infer(ExpertLinearOp::Adaptor op, Place, Types &types) {
  return giveRows(types, op.getInput(),
                  {lastSize(op.getExperts()), outputsOf(op.getWeight(), op.getTransposed())});
}

LogicalResult infer(ExpertBiasOp::Adaptor op, Place, Types &types) {
  return giveRows(types, op.getExperts(), {lastSize(op.getExperts()), lastSize(op.getTable())});
}

LogicalResult infer(AttentionOp::Adaptor op, Place, Types &types) {
  types.push_back(withLastSize(op.getQuery().getType(), lastSize(op.getValue())));
  return success();
}

LogicalResult infer(MixExpertsOp::Adaptor op, Place, Types &types) {
  return giveRows(types, op.getInput(), lastSize(op.getInput()));
}

LogicalResult infer(TakeOp::Adaptor op, Place, Types &types) {
  types.push_back(withLastSize(op.getInput().getType(), lastSize(op.getExperts())));
  return success();
}

LogicalResult infer(ReduceOp::Adaptor op, Place, Types &types) {
  types.push_back(withLastSize(op.getInput().getType(), 1));
  return success();
}

LogicalResult infer(RotaryAnglesOp::Adaptor op, Place location, Types &types) {
  const int64_t pairs = std::ssize(op.getFrequencies());
  if (failed(requireSize(location, "the number of frequencies", pairs)))
    return failure();
  const auto longer = op.getLongFrequencies();
  if (longer.has_value() != op.getShortLength().has_value() ||
      (longer && std::ssize(*longer) != pairs))
    return emitOptionalError(location, "needs a length and ", pairs, " frequencies after `beyond`");
  types.assign(2, withTokenShape(op.getPositions().getType(), pairs));
  return success();
}

LogicalResult infer(RouteOp::Adaptor op, Place location, Types &types) {
  const int64_t top = op.getTopAttr().getInt();
  if (failed(requireSize(location, "top", top)))
    return failure();
  const RankedTensorType weights = withTokenShape(op.getLogits().getType(), top);
  types.assign(
      {weights, weights.cloneWith(std::nullopt, IntegerType::get(weights.getContext(), 32))});
  return success();
}

LogicalResult infer(SliceOp::Adaptor op, Place location, Types &types) {
  const int64_t begin = op.getBegin(), end = op.getEnd(), size = lastSize(op.getInput());
  if (begin < 0 || end <= begin || end > size)
    return emitOptionalError(location, "cannot take ", begin, " to ", end, " of an axis of size ",
                             size);
  types.push_back(withLastSize(op.getInput().getType(), end - begin));
  return success();
}

LogicalResult infer(ConcatOp::Adaptor op, Place, Types &types) {
  int64_t size = 0;
  for (const Value input : op.getInputs())
    size += lastSize(input);
  types.push_back(withLastSize(op.getInputs()[0].getType(), size));
  return success();
}

} // namespace

LLMC_INFER(EmbeddingOp, Ids)
LLMC_INFER(RotaryAnglesOp, Ids)
LLMC_INFER(LinearOp, Activation)
LLMC_INFER(ExpertLinearOp, Activation)
LLMC_INFER(ExpertBiasOp, Activation)
LLMC_INFER(AttentionOp, Activation)
LLMC_INFER(MixExpertsOp, Activation)
LLMC_INFER(TakeOp, Activation)
LLMC_INFER(ReduceOp, Activation)
LLMC_INFER(RouteOp, Activation)
LLMC_INFER(SliceOp, Activation)
LLMC_INFER(ConcatOp, Activation)
#undef LLMC_INFER

LogicalResult LinearOp::verify() {
  return verifyK(*this, getInput(), getWeight(), getTransposed());
}

LogicalResult BiasOp::verify() { return verifyPerColumn(*this, "bias", getBias(), getInput()); }

LogicalResult RmsNormOp::verify() {
  return success(succeeded(verifyPerColumn(*this, "gain", getGain(), getInput())) &&
                 succeeded(verifyEpsilon(*this, getEps())));
}

LogicalResult LayerNormOp::verify() {
  return success(succeeded(verifyPerColumn(*this, "gain", getGain(), getInput())) &&
                 succeeded(verifyEpsilon(*this, getEps())));
}

LogicalResult BiasGeluOp::verify() {
  if (getFunction() != Nonlinearity::GeluErf && getFunction() != Nonlinearity::GeluTanh)
    return emitOpError() << "takes gelu_erf or gelu_tanh, not " << stringifyEnum(getFunction());
  return verifyPerColumn(*this, "bias", getBias(), getInput());
}

LogicalResult GluOp::verify() {
  return success(succeeded(verifyPerColumn(*this, "the gate's bias", getGateBias(), getGate())) &&
                 succeeded(verifyPerColumn(*this, "the up bias", getUpBias(), getUp())));
}

LogicalResult RopeOp::verify() {
  if (2 * lastSize(getCos()) > lastSize(getInput()))
    return emitOpError() << "cannot rotate " << lastSize(getCos()) << " pairs in heads of size "
                         << lastSize(getInput());
  return success();
}

LogicalResult RouteOp::verify() {
  if (static_cast<int64_t>(getTop()) > lastSize(getLogits()))
    return emitOpError() << "cannot choose " << getTop() << " of " << lastSize(getLogits())
                         << " experts";
  if (getBalance() && !(getBalance()->convertToFloat() > 0))
    return emitOpError() << "balance is " << getBalance()->convertToFloat()
                         << " but must be positive";
  return success();
}

LogicalResult ExpertLinearOp::verify() {
  const ArrayRef<int64_t> shape = tokenShape(getInput().getType());
  const int64_t assignments = lastSize(getExperts());
  if (shape.size() > 2 || (shape.size() == 2 && shape[0] != assignments) ||
      (shape.size() == 1 && getTransposed()))
    return emitOpError() << "needs one input row for each token or for each of its " << assignments
                         << " assignments, but got " << getInput().getType();
  return verifyK(*this, getInput(), getWeight(), getTransposed());
}

LogicalResult MixExpertsOp::verify() {
  const int64_t assignments = getInput().getType().getDimSize(2);
  if (assignments != lastSize(getWeights()))
    return emitOpError() << "has " << lastSize(getWeights()) << " weights for " << assignments
                         << " assignments";
  return success();
}

LogicalResult ReshapeOp::verify() {
  if (tokenWidth(getInput().getType()) != tokenWidth(getType()))
    return emitOpError() << "cannot regroup " << tokenWidth(getInput().getType()) << " elements as "
                         << tokenWidth(getType());
  return success();
}

LogicalResult SliceOp::verify() {
  SmallVector<Type> types;
  return infer(Adaptor(*this), getLoc(), types);
}

LogicalResult ConcatOp::verify() {
  for (const Type type : getInputs().getTypes())
    if (withLastSize(type, 1) != withLastSize(getType(), 1))
      return emitOpError() << "joins " << getInputs()[0].getType() << " and " << type
                           << ", which differ before the last axis";
  return success();
}

LogicalResult BroadcastOp::verify() {
  const ArrayRef<int64_t> from = tokenShape(getInput().getType()), to = tokenShape(getType());
  bool fits = from.size() <= to.size();
  for (const auto [size, wanted] : llvm::zip(llvm::reverse(from), llvm::reverse(to)))
    fits &= size == 1 || size == wanted;
  if (!fits)
    return emitOpError() << "cannot repeat " << getInput().getType() << " to fill " << getType();
  return success();
}

LogicalResult FusionOp::verifyRegions() {
  if (getBody()->getTerminator()->getOperandTypes() != getResultTypes())
    return emitOpError() << "must yield values of its result types";
  return success();
}

} // namespace llmc::transformer
