// On each rank, a valid recipe reads inside its shares and writes every row exactly once.
#include "runtime/artifact/Checks.h"
#include "runtime/artifact/Limits.h"
#include "runtime/artifact/Share.h"

#include <bit>

namespace llmc {
namespace {

Status checkStoredShape(const WeightPiece &piece) {
  LLMC_TRY(checkRange("the tensor's rank", std::ssize(piece.storedShape), 0, limits::kTensorRank));
  int64_t elements = 1;
  for (const int64_t size : piece.storedShape) {
    LLMC_TRY(checkRange("a size of the tensor", size, 1, limits::kBytes / elements));
    elements *= size;
  }
  return {};
}

/// `whole` counts the tensor's rows or columns.
Status checkShare(const Share &share, int64_t whole, const Mesh &mesh) {
  if (share == Share())
    return {};
  LLMC_TRY(checkRange("the start", share.first, 0, whole - 1));
  LLMC_TRY(checkRange("the extent", share.extent, 1, limits::kBytes));
  LLMC_TRY(checkRange("the cut count", std::ssize(share.cuts), 1, kMaxPrimeAxes));
  int64_t parts = 1;
  return checkEach("cut", share.cuts, [&](const Cut &cut) {
    LLMC_TRY(checkIndex("axis", cut.axis, mesh.primeAxes()));
    LLMC_TRY(checkRange("the outer size", cut.outer, 1, share.extent));
    if (cut.outer % parts != 0)
      return fail("the outer size {} is no multiple of the {} parts before it", cut.outer, parts);
    parts = cut.outer * mesh.primeAxes()[cut.axis].size;
    if (share.extent % parts != 0)
      return fail("the extent {} does not divide into {} parts", share.extent, parts);
    return Status();
  });
}

Status checkShares(const WeightPiece &piece, const Weight &weight, const Mesh &mesh) {
  LLMC_TRY(checkShare(piece.rowShare, piece.sourceRows(), mesh).within("the rows' share"));
  LLMC_TRY(checkShare(piece.columnShare, piece.sourceColumns(), mesh).within("the columns' share"));
  LLMC_TRY(checkAxes(piece.ownerAxes, mesh));
  if (piece.ownerAxes != weight.pieces.front().ownerAxes)
    return fail("its owner is on other axes than the first piece's");
  LLMC_TRY(checkRange("the owner", piece.owner, 0, mesh.size(piece.ownerAxes) - 1));

  const AxisSet holding = fsdpAxes(weight, mesh);
  const auto uses = std::popcount(piece.ownerAxes) + std::popcount(holding) +
                    std::ssize(piece.rowShare.cuts) + std::ssize(piece.columnShare.cuts);
  if (uses != std::popcount(dividingAxes(piece) | holding))
    return fail("it is divided twice on one axis");
  return {};
}

Status checkPiece(const WeightPiece &piece, const Weight &weight, const Mesh &mesh) {
  LLMC_TRY(checkStoredShape(piece));
  LLMC_TRY(checkEnum("the reading", piece.reading, Reading::Order));
  if (piece.reading == Reading::InUnits && !isQuantized(weight.type) &&
      !weight.rounding.isGrouped())
    return fail("it is read in units, yet is not quantized");
  // Scales are taken from whole stored rows.
  if (!isSound(weight.rounding, piece.sourceColumns()))
    return fail("its {} columns cannot be rounded in such groups", piece.sourceColumns());
  if (isQuantized(weight.type) && piece.sourceColumns() != weight.pieces.front().sourceColumns())
    return fail("it has {} columns and the first piece has {}", piece.sourceColumns(),
                weight.pieces.front().sourceColumns());
  LLMC_TRY(checkShares(piece, weight, mesh));
  const int64_t sourceRows = sizeOfShare(piece.rowShare, piece.sourceRows(), mesh);
  const int64_t sourceColumns = sizeOfShare(piece.columnShare, piece.sourceColumns(), mesh);
  LLMC_TRY(checkRange("the group count", piece.groups, 1, weight.rows));
  LLMC_TRY(checkRange("a group's size", piece.rowsPerGroup, 1, weight.rows / piece.groups));
  for (const int64_t rows :
       {piece.firstRow, piece.groupStride, piece.firstSourceRow, piece.sourceGroupStride})
    LLMC_TRY(checkRange("a first row or stride", rows, 0, limits::kWeightRows));
  LLMC_TRY(checkRange("the row stride", piece.rowStride, 1, limits::kWeightRows));

  const int64_t lastGroup = piece.groups - 1, lastRow = piece.rowsPerGroup - 1;
  LLMC_TRY(checkRange("the last row written",
                      piece.firstRow + lastGroup * piece.groupStride + lastRow * piece.rowStride, 0,
                      weight.rows - 1));
  LLMC_TRY(checkRange("the last row read",
                      piece.firstSourceRow + lastGroup * piece.sourceGroupStride + lastRow, 0,
                      sourceRows - 1));
  LLMC_TRY(checkRange("the column count", weight.columns, 1, sourceColumns));
  return checkRange("the first column read", piece.firstSourceColumn, 0,
                    sourceColumns - weight.columns);
}

Status checkCoverage(const Weight &weight, const std::vector<const WeightPiece *> &pieces) {
  int64_t rows = 0;
  for (const WeightPiece *piece : pieces)
    rows += piece->groups * piece->rowsPerGroup;
  if (rows != weight.rows)
    return fail("its pieces write {} rows of {}", rows, weight.rows);

  std::vector<bool> written(weight.rows);
  for (const WeightPiece *piece : pieces)
    for (int64_t group = 0; group < piece->groups; ++group)
      for (int64_t index = 0; index < piece->rowsPerGroup; ++index) {
        const int64_t row = piece->firstRow + group * piece->groupStride + index * piece->rowStride;
        if (written[row])
          return fail("row {} is written twice", row);
        written[row] = true;
      }
  return {};
}

int64_t countOwners(const Weight &weight, const Mesh &mesh) {
  return weight.pieces.empty() ? 1 : mesh.size(weight.pieces.front().ownerAxes);
}

Status checkCoverageOfEachOwner(const Weight &weight, const Mesh &mesh) {
  std::vector<std::vector<const WeightPiece *>> byOwner(countOwners(weight, mesh));
  for (const WeightPiece &piece : weight.pieces)
    byOwner[piece.owner].push_back(&piece);
  const auto check = [&](const auto &pieces) { return checkCoverage(weight, pieces); };
  return byOwner.size() == 1 ? check(byOwner.front()) : checkEach("owner", byOwner, check);
}

Status checkShards(const Weight &weight, const Mesh &mesh) {
  if (weight.shards != 1 && weight.shards != mesh.replicas())
    return fail("it has {} shards among {} replicas", weight.shards, mesh.replicas());
  if (!isQuantized(weight.type) && weight.rows * weight.columns % weight.shards != 0)
    return fail("its {} elements do not divide among {} shards", weight.rows * weight.columns,
                weight.shards);
  return {};
}

} // namespace

Status checkWeights(const std::vector<Weight> &weights, const Mesh &mesh) {
  int64_t rows = 0, bytes = 0;
  return checkEach("weight", weights, [&](const Weight &weight) {
    if (!isQuantized(weight.type))
      LLMC_TRY(checkEnum("the data type", weight.type, DataType::F16));
    if (!isSound(weight.encoding(), weight.columns))
      return fail("no kernel takes its encoding");
    if ((isQuantized(weight.type) || weight.rounding.isGrouped()) &&
        weight.role != WeightRole::Frozen)
      return fail("it is {}, yet not frozen", nameOf(weight.type));
    LLMC_TRY(checkEnum("the role", weight.role, WeightRole::Adapter));
    LLMC_TRY(checkRange("the row count", weight.rows, 1, limits::kWeightRows));
    LLMC_TRY(checkRange("the column count", weight.columns, 1, limits::kWeightColumns));
    LLMC_TRY(checkShards(weight, mesh));
    LLMC_TRY(checkRange("its number of stages", std::ssize(weight.stages), mesh.stages() > 1,
                        mesh.stages()));
    for (const int64_t stage : weight.stages)
      LLMC_TRY(checkRange("a stage", stage, 0, mesh.stages() - 1));
    rows += weight.rows * countOwners(weight, mesh);
    bytes += weight.bytes();
    LLMC_TRY(checkRange("the row count of all weights", rows, 0, limits::kWeightRows));
    LLMC_TRY(checkRange("the size of all weights", bytes, 0, limits::kBytes));
    LLMC_TRY(checkEach("piece", weight.pieces,
                       [&](const WeightPiece &piece) { return checkPiece(piece, weight, mesh); }));
    return checkCoverageOfEachOwner(weight, mesh);
  });
}

} // namespace llmc
