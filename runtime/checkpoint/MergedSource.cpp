// A tile says which rows and columns of a tensor it holds, wherever they are bound. So the adapter
// is applied in the tensor's own coordinates, and needs to know nothing of merged or permuted rows.
#include "runtime/checkpoint/MergedSource.h"

#include "kernels/abi/Random.h"
#include "models/TensorNames.h"
#include "runtime/checkpoint/Convert.h"

#include <bit>
#include <cmath>

namespace llmc {
namespace {

/// What becomes of a piece's source matrix M: gain * ((replacement or M) + left right). A stack of
/// experts has factors for each, and its matrices lie below or, if transposed, beside each other.
struct Change {
  const StoredTensor *replacement = nullptr;
  int64_t rank = 0;
  int64_t rows = 1, columns = 1; ///< Of one matrix.
  std::vector<float> left;  ///< [matrices, rows, rank]. It or the next has the scale multiplied in.
  std::vector<float> right; ///< [matrices, rank, columns]
  std::vector<float> gains; ///< One for each output, or none.
  bool rowsAreOutputs = true;
  bool isFinite = true; ///< All that the factors and the gains were made from.
};

bool isFinite(const std::vector<float> &values) {
  return countNotFinite(values.data(), std::ssize(values)) == 0;
}

std::vector<float> transposed(const std::vector<float> &matrix, int64_t rows) {
  std::vector<float> result(matrix.size());
  transposeFloats(DataType::F32, matrix.data(), rows, std::ssize(matrix) / rows, result.data(),
                  rows * int64_t{sizeof(float)});
  return result;
}

/// Appends the update scale * b a of the next matrix, for b of [out, rank] and a of [rank, in].
void addUpdate(Change &change, std::vector<float> b, const std::vector<float> &a, int64_t rank,
               float scale) {
  change.isFinite &= isFinite(a) && isFinite(b);
  for (float &value : b)
    value *= scale;
  const std::vector<float> left = change.rowsAreOutputs ? b : transposed(a, rank);
  const std::vector<float> right = change.rowsAreOutputs ? a : transposed(b, std::ssize(b) / rank);
  change.rank = rank;
  change.rows = std::ssize(left) / rank;
  change.columns = std::ssize(right) / rank;
  change.left.insert(change.left.end(), left.begin(), left.end());
  change.right.insert(change.right.end(), right.begin(), right.end());
}

Status addUpdate(Change &change, const StoredTensor &b, const StoredTensor &a, float scale) {
  LLMC_ASSIGN(const std::vector<float> narrowing, a.readFloats());
  LLMC_ASSIGN(std::vector<float> widening, b.readFloats());
  addUpdate(change, std::move(widening), narrowing, a.shape[0], scale);
  return {};
}

void addScaled(float *__restrict sums, const float *__restrict values, float factor,
               int64_t count) {
  for (int64_t index = 0; index < count; ++index)
    sums[index] += factor * values[index];
}

/// A weight that is stored in 16 bits lies on their grid, so rounding to the nearest would undo
/// every change of less than half a step: most of a light adapter. This goes up with a chance in
/// proportion to the distance, which keeps the sum of the changes. An element's place and value
/// decide its draw.
void roundWithoutBias(const Tile &tile, DataType type, float *values) {
  if (type != DataType::BF16 && type != DataType::F16)
    return;
  const int fractionBits = type == DataType::BF16 ? 7 : 10,
            leastExponent = type == DataType::BF16 ? -126 : -14;
  for (int64_t row = 0; row < tile.rows; ++row) {
    for (int64_t column = 0; column < tile.columns; ++column) {
      float &value = values[row * tile.columns + column];
      if (!std::isfinite(value))
        continue;
      const unsigned long long key =
          noiseKey(std::bit_cast<uint32_t>(value), static_cast<int>(tile.firstRow + row));
      const double step =
          std::ldexp(1.0, std::max(std::ilogb(value), leastExponent) - fractionBits);
      const double draw = noiseBits(key, static_cast<int>(tile.firstColumn + column)) * 0x1p-32;
      value = static_cast<float>(std::floor(value / step + draw) * step);
    }
  }
}

class MergedSource final : public WeightSource {
public:
  MergedSource(std::unique_ptr<WeightSource> base, Adapter adapter)
      : base_(std::move(base)), adapter_(std::move(adapter)),
        context_("with the adapter " + adapter_.folder().string()) {}

  Status bind(const MergeTarget &target);

  Status fill(const Tile &tile, TileScratch &scratch) const override {
    const auto found = changes_.find({tile.piece->tensor, tile.piece->transposed});
    if (found == changes_.end())
      return base_->fill(tile, scratch);
    LLMC_TRY(compute(found->second, tile, scratch));
    roundWithoutBias(tile, savedType_ ? savedType_(tile.piece->tensor) : tile.type,
                     scratch.wrapped);
    for (int64_t row = 0; row < tile.rows; ++row)
      LLMC_TRY(convertWeights(tile.piece->tensor, DataType::F32,
                              scratch.wrapped + row * tile.columns, tile.type,
                              tile.destination + row * tile.destinationStride, tile.columns)
                   .within(context_));
    return {};
  }

  Origin originOf(const WeightPiece &piece) const override {
    return {base_->originOf(piece).tensor, changes_.contains({piece.tensor, piece.transposed})};
  }

private:
  /// A tensor's name, and whether it is read transposed.
  using View = std::pair<std::string, bool>;

  Change &changeOf(const WeightPiece &piece) { return changes_[{piece.tensor, piece.transposed}]; }
  std::vector<const WeightPiece *> piecesOf(const std::string &name) const;
  Status forEachPiece(const StoredTensor &origin, const std::string &name,
                      const std::function<Status(const WeightPiece &)> &apply) const;
  Status adaptEachExpert(const std::string &fused, const LoraModule &module);
  Status compute(const Change &change, Tile tile, TileScratch &scratch) const;
  Status checkShape(const StoredTensor &origin, const std::vector<int64_t> &shape,
                    const WeightPiece &piece) const;
  Status adaptMatrix(const WeightPiece &piece, const LoraModule &module, bool inputMajor);
  Status adaptStack(const WeightPiece &piece, const LoraModule &module, bool inputMajor);
  Status adaptBias(const WeightPiece &piece, const LoraModule &module);
  Status rescaleOutputs(const WeightPiece &piece, const StoredTensor &magnitude);

  std::unique_ptr<WeightSource> base_;
  Adapter adapter_;
  std::string context_; ///< For errors in a sum.
  std::string optionalPrefix_;
  std::map<View, const WeightPiece *> views_; ///< By unified name, during bind().
  std::map<View, Change> changes_;
  std::function<DataType(const std::string &)> savedType_;
};

/// Leaves the tile in scratch.wrapped, dense and in f32.
Status MergedSource::compute(const Change &change, Tile tile, TileScratch &scratch) const {
  tile.type = DataType::F32;
  tile.destination = reinterpret_cast<std::byte *>(scratch.wrapped);
  tile.destinationStride = tile.columns * int64_t{sizeof(float)};
  LLMC_TRY(change.replacement ? fillFromTensor(*change.replacement, tile, scratch)
                              : base_->fill(tile, scratch));

  const int64_t notFinite = countNotFinite(scratch.wrapped, tile.rows * tile.columns);
  float *update = scratch.first;
  for (int64_t row = tile.firstRow; row < tile.firstRow + tile.rows; ++row) {
    float *values = scratch.wrapped + (row - tile.firstRow) * tile.columns;
    // The update is summed by itself, so that its small terms are not rounded against the weight.
    std::fill_n(update, tile.columns, 0.0F);
    // No tile spans two matrices that lie side by side.
    const int64_t matrix = row / change.rows + tile.firstColumn / change.columns;
    for (int64_t term = 0; term < change.rank; ++term)
      addScaled(update,
                &change.right[(matrix * change.rank + term) * change.columns +
                              tile.firstColumn % change.columns],
                change.left[(matrix * change.rows + row % change.rows) * change.rank + term],
                tile.columns);
    addScaled(values, update, 1, tile.columns);
    if (!change.gains.empty())
      for (int64_t column = 0; column < tile.columns; ++column)
        values[column] *= change.gains[change.rowsAreOutputs ? row : tile.firstColumn + column];
  }
  if (change.isFinite && countNotFinite(scratch.wrapped, tile.rows * tile.columns) > notFinite)
    return fail("{}: {} has a value that is too large for f32; check its \"lora_alpha\"", context_,
                tile.piece->tensor);
  return {};
}

Status MergedSource::checkShape(const StoredTensor &origin, const std::vector<int64_t> &shape,
                                const WeightPiece &piece) const {
  if (shape == piece.storedShape)
    return {};
  return fail("{}: {} is for a tensor of {}, but {} is {}; is this another model's adapter?",
              adapter_.folder().string(), origin.name, describeShape(shape), piece.tensor,
              describeShape(piece.storedShape));
}

Status MergedSource::adaptMatrix(const WeightPiece &piece, const LoraModule &module,
                                 bool inputMajor) {
  const int64_t outputs = module.b->shape[0], inputs = module.a->shape[1];
  LLMC_TRY(checkShape(
      *module.a, inputMajor ? std::vector{inputs, outputs} : std::vector{outputs, inputs}, piece));
  Change &change = changeOf(piece);
  change.rowsAreOutputs = inputMajor == piece.transposed;
  if (change.rank > 0)
    return fail("{} adapts {} twice", adapter_.folder().string(), piece.tensor);
  LLMC_TRY(addUpdate(change, *module.b, *module.a, module.scale));
  return module.magnitude ? rescaleOutputs(piece, *module.magnitude) : Status();
}

Status MergedSource::adaptStack(const WeightPiece &piece, const LoraModule &module,
                                bool inputMajor) {
  const ExpertFactors &stack = *module.stack;
  const int64_t outputs = module.b->shape[0], inputs = module.a->shape[1];
  LLMC_TRY(checkShape(
      *module.a, {stack.experts(), inputMajor ? inputs : outputs, inputMajor ? outputs : inputs},
      piece));
  Change &change = changeOf(piece);
  change.rowsAreOutputs = inputMajor == piece.transposed;
  for (int64_t expert = 0; expert < stack.experts(); ++expert)
    LLMC_TRY(addUpdate(change, stack.b(expert), stack.a(expert), module.scale));
  return {};
}

/// A bias is a matrix with one input, which is always 1.
Status MergedSource::adaptBias(const WeightPiece &piece, const LoraModule &module) {
  LLMC_TRY(checkShape(*module.bias, module.bias->shape, piece));
  Change &change = changeOf(piece);
  change.rowsAreOutputs = piece.transposed;
  LLMC_ASSIGN(std::vector<float> bias, module.bias->readFloats());
  addUpdate(change, std::move(bias), {1}, 1, module.scale);
  return {};
}

/// DoRA gives the weights of each output a trained length.
Status MergedSource::rescaleOutputs(const WeightPiece &piece, const StoredTensor &magnitude) {
  Change &change = changeOf(piece);
  LLMC_ASSIGN(std::vector<float> gains, magnitude.readFloats());
  std::vector<double> squares(gains.size());
  const auto scratch = std::make_unique_for_overwrite<TileScratch>();
  constexpr int64_t kColumns = 2048, kRows = kMaxTileElements / kColumns;
  for (int64_t top = 0; top < piece.sourceRows(); top += kRows)
    for (int64_t left = 0; left < piece.sourceColumns(); left += kColumns) {
      const Tile tile{.piece = &piece,
                      .firstRow = top,
                      .rows = std::min(kRows, piece.sourceRows() - top),
                      .firstColumn = left,
                      .columns = std::min(kColumns, piece.sourceColumns() - left)};
      LLMC_TRY(compute(change, tile, *scratch));
      for (int64_t row = 0; row < tile.rows; ++row)
        for (int64_t column = 0; column < tile.columns; ++column) {
          const double value = scratch->wrapped[row * tile.columns + column];
          squares[change.rowsAreOutputs ? top + row : left + column] += value * value;
        }
    }
  change.isFinite &= isFinite(gains);
  for (size_t output = 0; output < gains.size(); ++output) {
    change.isFinite &= std::isfinite(squares[output]);
    if (squares[output] > 0)
      gains[output] = static_cast<float>(gains[output] / std::sqrt(squares[output]));
  }
  change.gains = std::move(gains);
  return {};
}

/// Under any spelling of `name`, as it is stored and transposed.
std::vector<const WeightPiece *> MergedSource::piecesOf(const std::string &name) const {
  std::vector<const WeightPiece *> pieces;
  for (const std::string &spelling : {name, otherSpelling(name, optionalPrefix_)}) {
    for (const bool isTransposed : {false, true})
      if (const auto view = views_.find({models::unifiedName(spelling), isTransposed});
          view != views_.end())
        pieces.push_back(view->second);
    if (!pieces.empty())
      break;
  }
  return pieces;
}

Status MergedSource::forEachPiece(const StoredTensor &origin, const std::string &name,
                                  const std::function<Status(const WeightPiece &)> &apply) const {
  const std::vector<const WeightPiece *> pieces = piecesOf(name);
  if (pieces.empty())
    return fail("{}: {} matches nothing, as the model has no {}; is this another model's adapter?",
                adapter_.folder().string(), origin.name, name);
  for (const WeightPiece *piece : pieces)
    LLMC_TRY(apply(*piece));
  return {};
}

/// For a model that has each expert's matrices apart, in place of the tensor called `fused`.
Status MergedSource::adaptEachExpert(const std::string &fused, const LoraModule &module) {
  const ExpertFactors &stack = *module.stack;
  const std::vector<std::string_view> projections = models::fusedProjections(fused);
  if (!piecesOf(models::expertMatrixName(fused, stack.experts(), projections[0])).empty())
    return fail("{}: {} is for {} experts, but the model has more", adapter_.folder().string(),
                fused, stack.experts());
  for (int64_t expert = 0; expert < stack.experts(); ++expert)
    for (int64_t part = 0; part < std::ssize(projections); ++part) {
      const StoredTensor a = stack.a(expert), b = stack.b(expert, part, std::ssize(projections));
      LLMC_TRY(forEachPiece(a, models::expertMatrixName(fused, expert, projections[part]),
                            [&](const WeightPiece &piece) {
                              return adaptMatrix(piece, {.a = &a, .b = &b, .scale = module.scale},
                                                 /*inputMajor=*/false);
                            }));
    }
  return {};
}

Status MergedSource::bind(const MergeTarget &target) {
  savedType_ = target.savedType;
  optionalPrefix_ = target.optionalPrefix;
  for (const Weight &weight : target.weights)
    for (const WeightPiece &piece : weight.pieces)
      views_.try_emplace({models::unifiedName(piece.tensor), piece.transposed}, &piece);

  // Replacements come first, since DoRA measures what they leave.
  for (const auto &[name, tensor] : adapter_.replacements())
    LLMC_TRY(forEachPiece(*tensor, name, [&](const WeightPiece &piece) {
      changeOf(piece).replacement = tensor;
      return checkShape(*tensor, tensor->shape, piece);
    }));
  for (const auto &[path, module] : adapter_.modules()) {
    const auto adapt = [&](const WeightPiece &piece) {
      const bool inputMajor = module.isEmbedding || target.isInputMajor(piece, module);
      return module.stack ? adaptStack(piece, module, inputMajor)
                          : adaptMatrix(piece, module, inputMajor);
    };
    LLMC_TRY(module.stack && piecesOf(path).empty()
                 ? adaptEachExpert(path, module)
                 : forEachPiece(*module.a, module.stack ? path : path + ".weight", adapt));
    if (module.bias)
      LLMC_TRY(forEachPiece(*module.bias, path + ".bias",
                            [&](const WeightPiece &piece) { return adaptBias(piece, module); }));
  }
  views_.clear();
  return {};
}

} // namespace

Result<std::unique_ptr<WeightSource>> makeMergedSource(std::unique_ptr<WeightSource> base,
                                                       Adapter adapter, const MergeTarget &target) {
  auto source = std::make_unique<MergedSource>(std::move(base), std::move(adapter));
  LLMC_TRY(source->bind(target));
  return source;
}

Result<std::unique_ptr<WeightSource>> makeMergedSource(std::unique_ptr<WeightSource> base,
                                                       const std::filesystem::path &folder,
                                                       const Artifact &artifact,
                                                       const Checkpoint *checkpoint) {
  LLMC_ASSIGN(Adapter adapter, Adapter::openForText(folder));
  if (checkpoint)
    LLMC_TRY(adapter.settleReplacements(*checkpoint, artifact.checkpoint));
  const std::string &prefix = artifact.checkpoint.optionalPrefix;
  for (const auto &[name, alias] : artifact.checkpoint.ties) {
    LLMC_ASSIGN(const bool staysTied, adapter.keepTied(name, alias, prefix));
    if (!staysTied)
      return fail("{} changes {} or {}, which this model ties; write an untied checkpoint with "
                  "`llmc merge`, and compile that",
                  folder.string(), name, alias);
  }
  return makeMergedSource(std::move(base), std::move(adapter),
                          {artifact.weights, prefix,
                           [inputMajor = inputMajorTensors(artifact.weights)](
                               const WeightPiece &piece, const LoraModule &) {
                             return inputMajor.contains(piece.tensor);
                           }});
}

} // namespace llmc
