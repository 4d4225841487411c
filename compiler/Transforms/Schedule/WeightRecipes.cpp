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

/// Adds the piece for the rank's expert number `expert`: one for each rank that has another there.
void addPieces(WeightOp weight, const WeightShares &shares, const WeightContext &context,
               int64_t expert, RowRun run, SmallVectorImpl<Attribute> &pieces) {
  std::string name = weight.getName().str();
  if (context.layer)
    name = substitute(name, kLayerPlaceholder, *context.layer);
  SmallVector<int64_t> stored = shares.modelShape;
  int64_t column = 0;
  if (weight.getName().contains(kExpertPlaceholder)) {
    stored.erase(stored.begin());
  } else if (stored.size() == 3) {
    run.from += expert * weight.getType().getDimSize(1);
  } else if (weight.getStoredRows()) {
    stored[0] = *weight.getStoredRows();
    // A share starts at the first row by itself.
    if (!(stored.size() == 1 ? shares.columns : shares.rows))
      (stored.size() == 1 ? column : run.from) += *weight.getFirstRow();
  }
  if (weight.getReading() == WeightReading::Units)
    stored.insert(stored.begin(), weight.getUnitsOf());
  if (weight.getTransposed())
    std::swap(stored[0], stored[1]);
  if (weight.getDepthwise())
    stored.insert(stored.begin() + 1, 1);
  Builder builder(weight.getContext());
  for (const auto [number, owner] : shares.expertsAt(expert))
    pieces.push_back(builder.getAttr<exec::PieceAttr>(
        builder.getStringAttr(substitute(name, kExpertPlaceholder, number)),
        builder.getDenseI64ArrayAttr(stored), run.rows, run.groups, run.from, run.groupStride,
        run.to, run.groupStride, run.toStep, column, weight.getTransposed(), shares.rows,
        shares.columns, shares.ownerAxes, owner));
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
                                like.getReading());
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
