#include "dialects/Exec/Exec.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#include "dialects/Exec/Dialect.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/Exec/Types.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/Exec/Attributes.cpp.inc"
#define GET_OP_CLASSES
#include "dialects/Exec/Ops.cpp.inc"

namespace llmc::exec {

void ExecDialect::initialize() {
  addTypes<BufferType>();
  addAttributes<PieceAttr, ShareAttr>();
  addOperations<
#define GET_OP_LIST
#include "dialects/Exec/Ops.cpp.inc"
      >();
}

int64_t ProgramOp::maxRows(transformer::Rows rows) {
  if (rows == transformer::Rows::One)
    return 1;
  if (rows == transformer::Rows::Picks && getPickBuckets())
    return getPickBuckets()->back();
  return (rows == transformer::Rows::Tokens ? getTokenBuckets() : getSequenceBuckets())->back();
}

LogicalResult ProgramOp::verifyRegions() {
  DenseSet<uint64_t> recorded;
  for (Operation &op : *getBody()) {
    if (auto record = dyn_cast<RecordOp>(op); record && !recorded.insert(record.getEvent()).second)
      return record.emitOpError() << "marks event " << record.getEvent() << " a second time";
    if (auto wait = dyn_cast<WaitOp>(op); wait && !recorded.contains(wait.getEvent()))
      return wait.emitOpError() << "waits for event " << wait.getEvent()
                                << ", which nothing before it marks";
  }
  return success();
}

LogicalResult ViewOp::verify() {
  auto chunk = getChunk().getDefiningOp<ChunkOp>();
  if (!chunk)
    return emitOpError() << "is not of a chunk";
  if (getOffset() >= chunk.getBytes())
    return emitOpError() << "starts at byte " << getOffset() << " of " << chunk.getBytes();
  return success();
}

Type storageOf(func::FuncOp routine, unsigned buffer) {
  return cast<TypeAttr>(routine->getAttrOfType<ArrayAttr>(kStorageAttribute)[buffer]).getValue();
}

std::optional<transformer::FusionKind> kindOf(func::FuncOp routine) {
  const auto name = routine->getAttrOfType<StringAttr>(kKindAttribute);
  return name ? transformer::symbolizeFusionKind(name) : std::nullopt;
}

} // namespace llmc::exec
