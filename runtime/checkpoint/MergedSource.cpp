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

/// What becomes of a piece's source matrix M: gain * ((replacement or M) + left right).
struct Change {
  const StoredTensor *replacement = nullptr;
  int64_t rank = 0;
  std::vector<float> left;  ///< [source rows, rank], with the scale multiplied in.
  std::vector<float> right; ///< [rank, source columns]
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

/// Sets the update to scale * b a, for b of [out, rank] and a of [rank, in].
void setUpdate(Change &change, std::vector<float> b, std::vector<float> a, int64_t rank,
               float scale) {
  change.isFinite = isFinite(a) && isFinite(b);
  for (float &value : b)
    value *= scale;
  change.rank = rank;
  change.left = change.rowsAreOutputs ? std::move(b) : transposed(a, rank);
  // NOLINTNEXTLINE(bugprone-use-after-move): the same condition chooses the other factor.
  change.right = change.rowsAreOutputs ? std::move(a) : transposed(b, std::ssize(b) / rank);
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
  Status compute(const Change &change, Tile tile, TileScratch &scratch) const;
  Status checkShape(const StoredTensor &origin, const std::vector<int64_t> &shape,
                    const WeightPiece &piece) const;
  Status adaptMatrix(const WeightPiece &piece, const LoraModule &module, bool inputMajor);
  Status adaptBias(const WeightPiece &piece, const LoraModule &module);
  Status rescaleOutputs(const WeightPiece &piece, const StoredTensor &magnitude);

  std::unique_ptr<WeightSource> base_;
  Adapter adapter_;
  std::string context_; ///< For errors in a sum.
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

  const int64_t width = tile.piece->sourceColumns();
  const int64_t notFinite = countNotFinite(scratch.wrapped, tile.rows * tile.columns);
  float *update = scratch.first;
  for (int64_t row = tile.firstRow; row < tile.firstRow + tile.rows; ++row) {
    float *values = scratch.wrapped + (row - tile.firstRow) * tile.columns;
    // The update is summed by itself, so that its small terms are not rounded against the weight.
    std::fill_n(update, tile.columns, 0.0F);
    for (int64_t term = 0; term < change.rank; ++term)
      addScaled(update, &change.right[term * width + tile.firstColumn],
                change.left[row * change.rank + term], tile.columns);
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
  LLMC_ASSIGN(std::vector<float> a, module.a->readFloats());
  LLMC_ASSIGN(std::vector<float> b, module.b->readFloats());
  setUpdate(change, std::move(b), std::move(a), module.a->shape[0], module.scale);
  return module.magnitude ? rescaleOutputs(piece, *module.magnitude) : Status();
}

/// A bias is a matrix with one input, which is always 1.
Status MergedSource::adaptBias(const WeightPiece &piece, const LoraModule &module) {
  LLMC_TRY(checkShape(*module.bias, module.bias->shape, piece));
  Change &change = changeOf(piece);
  change.rowsAreOutputs = piece.transposed;
  LLMC_ASSIGN(std::vector<float> bias, module.bias->readFloats());
  setUpdate(change, std::move(bias), {1}, 1, module.scale);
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

Status MergedSource::bind(const MergeTarget &target) {
  savedType_ = target.savedType;
  std::map<View, const WeightPiece *> views;
  for (const Weight &weight : target.weights)
    for (const WeightPiece &piece : weight.pieces)
      views.try_emplace({models::unifiedName(piece.tensor), piece.transposed}, &piece);
  const auto forEachView = [&](const StoredTensor &origin, const std::string &name,
                               const std::function<Status(const WeightPiece &)> &apply) {
    bool matched = false;
    for (const std::string &spelling : {name, otherSpelling(name, target.optionalPrefix)}) {
      for (const bool isTransposed : {false, true})
        if (const auto view = views.find({models::unifiedName(spelling), isTransposed});
            view != views.end()) {
          LLMC_TRY(apply(*view->second));
          matched = true;
        }
      if (matched)
        return Status();
    }
    return fail("{}: {} matches nothing, as the model has no {}; is this another model's adapter?",
                adapter_.folder().string(), origin.name, name);
  };

  // Replacements come first, since DoRA measures what they leave.
  for (const auto &[name, tensor] : adapter_.replacements())
    LLMC_TRY(forEachView(*tensor, name, [&](const WeightPiece &piece) {
      changeOf(piece).replacement = tensor;
      return checkShape(*tensor, tensor->shape, piece);
    }));
  for (const auto &[path, module] : adapter_.modules()) {
    LLMC_TRY(forEachView(*module.a, path + ".weight", [&](const WeightPiece &piece) {
      return adaptMatrix(piece, module, module.isEmbedding || target.isInputMajor(piece, module));
    }));
    if (module.bias)
      LLMC_TRY(forEachView(*module.bias, path + ".bias",
                           [&](const WeightPiece &piece) { return adaptBias(piece, module); }));
  }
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
