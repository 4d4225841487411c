#include "compiler/Transforms/Schedule/WeightRecipes.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Storage.h"
#include "compiler/Transforms/Schedule/Shares.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

/// Rows of one matrix of a weight, as exec::PieceAttr describes them.
struct RowRun {
  int64_t rows, from, to, toStep = 1, groups = 1, groupStride = 0;
};

int64_t expertsOf(WeightOp weight) {
  return weight.getType().getRank() == 3 ? weight.getType().getDimSize(0) : 1;
}

/// Whether one stored tensor holds all the matrices of a stack.
bool isStoredTogether(WeightOp weight) {
  return weight.getType().getRank() == 3 && !weight.getName().contains(kExpertPlaceholder);
}

SmallVector<int64_t> storedShapeOf(WeightOp weight, SmallVector<int64_t> shape) {
  if (weight.getName().contains(kExpertPlaceholder))
    shape.erase(shape.begin());
  else if (weight.getStoredRows() && !isStoredTogether(weight))
    shape[0] = *weight.getStoredRows();
  if (weight.describesColumns())
    shape.insert(shape.begin(), weight.getUnitsOf());
  if (weight.getTransposed())
    std::swap(shape.end()[-2], shape.back());
  if (weight.getDepthwise())
    shape.insert(shape.begin() + 1, 1);
  if (weight.getStoredRows() && isStoredTogether(weight))
    return {static_cast<int64_t>(*weight.getStoredRows()), shape.back()};
  return shape;
}

/// Adds the piece for the rank's expert number `expert`: one for each rank that has another there.
void addPieces(WeightOp weight, const WeightShares &shares, const WeightContext &context,
               int64_t expert, RowRun run, SmallVectorImpl<Attribute> &pieces) {
  std::string name = weight.getName().str();
  if (context.layer)
    name = substitute(name, kLayerPlaceholder, *context.layer);
  const SmallVector<int64_t> stored = storedShapeOf(weight, shares.modelShape);
  const bool isStack = isStoredTogether(weight);
  const int64_t blockRows =
      isStack ? ShapedType::getNumElements(stored) / stored.back() / shares.modelShape[0] : 0;
  // What the weight skips of the stored tensor lies along its own columns in these cases.
  const bool skipsColumns = isStack ? weight.getTransposed() : shares.modelShape.size() == 1;

  Builder builder(weight.getContext());
  for (const auto [number, owner] : shares.expertsAt(expert)) {
    const int64_t skipped = number * blockRows + weight.getFirstRow().value_or(0);
    exec::ShareAttr rows = shares.rows, columns = shares.columns;
    int64_t from = run.from, column = 0;
    if (exec::ShareAttr &share = skipsColumns ? columns : rows)
      share = builder.getAttr<exec::ShareAttr>(skipped, share.getExtent(), share.getSharding());
    else
      (skipsColumns ? column : from) += skipped;
    pieces.push_back(builder.getAttr<exec::PieceAttr>(
        builder.getStringAttr(substitute(name, kExpertPlaceholder, number)),
        builder.getDenseI64ArrayAttr(stored), run.rows, run.groups, from, run.groupStride, run.to,
        run.groupStride, run.toStep, column, weight.getTransposed(), rows, columns,
        shares.ownerAxes, owner));
  }
}

/// Where the rows of matmul number `index` go, in a segment that starts at row `to`.
SmallVector<RowRun> runsOf(const Segment &segment, int64_t index, int64_t to) {
  const int64_t width = segment.matmulWidth();
  if (segment.matmuls.size() == 2)
    return {{width, 0, to + index, 2}};
  const auto [period, distance] = segment.pairing;
  if (distance == 1)
    return {{width, 0, to}};
  const int64_t groups = width / period, paired = 2 * distance;
  SmallVector<RowRun> runs = {{distance, 0, to, 2, groups, period},
                              {distance, distance, to + 1, 2, groups, period}};
  if (paired < period)
    runs.push_back({period - paired, paired, to + paired, 1, groups, period});
  return runs;
}

/// Its type, role and reading are those of `like`.
exec::WeightOp create(ImplicitLocOpBuilder &builder, int64_t rows, int64_t columns, WeightOp like,
                      const WeightContext &context, ArrayRef<Attribute> pieces) {
  const Type element = weightStorage(like, context.matrixType);
  return exec::WeightOp::create(builder, RankedTensorType::get({rows, columns}, element),
                                builder.getArrayAttr(pieces), like.getRole(), shardsOf(like),
                                like.getReading(), like.getRoundingAttr());
}

} // namespace

exec::WeightOp loadWeight(ImplicitLocOpBuilder &builder, WeightOp weight,
                          const WeightContext &context) {
  const int64_t columns = lastSize(weight), experts = expertsOf(weight);
  const int64_t rows = weight.getType().getNumElements() / columns / experts;
  SmallVector<Attribute> pieces;
  const WeightShares shares(weight);
  for (int64_t expert = 0; expert < experts; ++expert)
    addPieces(weight, shares, context, expert, {rows, 0, expert * rows}, pieces);
  return create(builder, experts * rows, columns, weight, context, pieces);
}

exec::WeightOp loadMergedWeight(ImplicitLocOpBuilder &builder, const Projection &projection,
                                const WeightContext &context) {
  const Segment &first = projection.segments[0];
  if (projection.segments.size() == 1 && first.matmuls.size() == 1 && first.pairing.distance == 1)
    return loadWeight(builder, storedMatrixOf(first.matmuls[0]), context);
  const int64_t experts = expertsOf(storedMatrixOf(first.matmuls[0]));
  SmallVector<Attribute> pieces;
  std::map<Operation *, WeightShares> shares;
  for (int64_t expert = 0; expert < experts; ++expert)
    for (const Segment &segment : projection.segments)
      for (const auto [index, matmul] : llvm::enumerate(segment.matmuls))
        for (const RowRun &run :
             runsOf(segment, index, expert * projection.columns() + segment.firstColumn))
          addPieces(storedMatrixOf(matmul),
                    shares.try_emplace(matmul, storedMatrixOf(matmul)).first->second, context,
                    expert, run, pieces);
  return create(builder, experts * projection.columns(), lastSize(projection.input),
                storedMatrixOf(first.matmuls[0]), context, pieces);
}

} // namespace llmc
