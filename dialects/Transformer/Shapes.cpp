#include "dialects/Transformer/Transformer.h"

using namespace mlir;

namespace llmc::transformer {
namespace {

bool areStaticSizes(ArrayRef<int64_t> sizes) {
  int64_t elements = 1;
  for (const int64_t size : sizes) {
    if (size < 1 || size > kMaxAxisSize || elements > kMaxStaticElements / size)
      return false;
    elements *= size;
  }
  return true;
}

} // namespace

bool hasTokenAxes(Type type, int64_t minRank, int64_t maxRank) {
  const auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && tensor.getRank() >= minRank && tensor.getRank() <= maxRank &&
         tensor.isDynamicDim(0) && tensor.isDynamicDim(1) &&
         areStaticSizes(tensor.getShape().drop_front(kTokenAxes));
}

bool isStatic(Type type, int64_t minRank, int64_t maxRank) {
  const auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && tensor.getRank() >= minRank && tensor.getRank() <= maxRank &&
         areStaticSizes(tensor.getShape());
}

ArrayRef<int64_t> tokenShape(Type type) {
  return cast<RankedTensorType>(type).getShape().drop_front(hasTokenAxes(type) ? kTokenAxes : 0);
}

int64_t tokenWidth(Type type) { return ShapedType::getNumElements(tokenShape(type)); }

RankedTensorType withTokenShape(Type like, ArrayRef<int64_t> shape) {
  SmallVector<int64_t> sizes(kTokenAxes, ShapedType::kDynamic);
  llvm::append_range(sizes, shape);
  return RankedTensorType::get(sizes, Float32Type::get(like.getContext()),
                               cast<RankedTensorType>(like).getEncoding());
}

RankedTensorType withLastSize(Type type, int64_t size) {
  const auto tensor = cast<RankedTensorType>(type);
  SmallVector<int64_t> sizes(tensor.getShape());
  sizes.back() = size;
  return tensor.clone(sizes);
}

RankedTensorType withRows(Type type, Rows rows) {
  return cast<RankedTensorType>(type).cloneWithEncoding(
      rows == Rows::Tokens ? Attribute() : StringAttr::get(type.getContext(), stringifyEnum(rows)));
}

Rows rowsOf(Type type) {
  if (!hasTokenAxes(type))
    return Rows::One;
  const auto encoding = dyn_cast_if_present<StringAttr>(cast<RankedTensorType>(type).getEncoding());
  return encoding ? symbolizeRows(encoding).value_or(Rows::Tokens) : Rows::Tokens;
}

} // namespace llmc::transformer
