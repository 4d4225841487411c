// Ranks load exactly their shares of randomly cut tensors, and saving makes the tensors whole
// again.
#include "runtime/checkpoint/LoadWeights.h"
#include "runtime/checkpoint/WholeTensors.h"
#include "test/support/Expect.h"
#include "test/support/RecordingDevice.h"
#include "test/support/SafetensorsWriter.h"
#include "test/support/SampleArtifact.h"
#include "test/support/TemporaryFolder.h"

#include <deque>
#include <random>

namespace llmc::test {
namespace {

using Values = std::vector<float>;

int64_t coordinate(const Mesh &mesh, int64_t rank, size_t axis) {
  for (size_t later = axis + 1; later < mesh.primeAxes().size(); ++later)
    rank /= mesh.primeAxes()[later].size;
  return rank % mesh.primeAxes()[axis].size;
}

/// The places in the tensor of a share's entries, by the definition of a cut.
std::vector<int64_t> entriesOf(const Share &share, int64_t whole, const Mesh &mesh, int64_t rank) {
  std::vector<int64_t> entries;
  for (int64_t index = 0; index < (share.cuts.empty() ? whole : share.extent); ++index)
    if (std::ranges::all_of(share.cuts, [&](const Cut &cut) {
          const int64_t size = mesh.primeAxes()[cut.axis].size;
          return index / (share.extent / cut.outer / size) % size ==
                 coordinate(mesh, rank, cut.axis);
        }))
      entries.push_back(share.first + index);
  return entries;
}

/// A trained weight in which each of the model's axes cuts rows, cuts columns, chooses owners or
/// does nothing. Each owner has one tensor in two slices of rows, or one or two padded tensors.
class RandomShares {
public:
  RandomShares(std::mt19937 &random, int64_t longestRun) : random_(random) {
    constexpr const char *kMeshes[] = {"model=2", "model=12", "batch=3", "batch=2,model=6",
                                       "batch=4,model=2,experts=2"};
    artifact.mesh = *Mesh::parse(kMeshes[random() % (longestRun > 10 ? 1 : std::size(kMeshes))]);
    const Mesh &mesh = artifact.mesh;
    std::vector<int32_t> axesByUse[4];
    for (int32_t axis = 0; axis < std::ssize(mesh.primeAxes()); ++axis)
      if (mesh.primeAxes()[axis].name != kBatchAxis)
        axesByUse[random() % 4].push_back(axis);
    for (const int32_t axis : axesByUse[2])
      ownerAxes_ |= 1U << axis;

    const auto [rowShare, rows] = shareOn(axesByUse[0], longestRun);
    const auto [columnShare, columns] = shareOn(axesByUse[1], longestRun);
    const int64_t parts = upTo(2);
    const bool sliced = !rowShare.cuts.empty() && upTo(2) == 1, interleaved = upTo(2) == 1;
    Weight weight{.rows = parts * rows, .columns = columns, .role = WeightRole::Trained};
    if (upTo(3) > 1 && weight.rows * columns % mesh.replicas() == 0)
      weight.shards = mesh.replicas();
    const int64_t height = sliced ? parts * rowShare.extent : unpadded(rowShare, rows);
    const int64_t width = unpadded(columnShare, columns);

    const bool transposed = upTo(2) == 1;
    for (int64_t owner = 0; owner < mesh.size(ownerAxes_); ++owner)
      for (int64_t part = 0; part < parts; ++part) {
        weight.pieces.push_back(
            {.tensor = fmt::format("t{}.{}", owner, sliced ? 0 : part),
             .storedShape = transposed ? std::vector{width, height} : std::vector{height, width},
             .transposed = transposed,
             .firstRow = interleaved ? part : part * rows,
             .rowStride = interleaved ? parts : 1,
             .rowsPerGroup = rows,
             .rowShare = rowShare,
             .columnShare = columnShare,
             .ownerAxes = ownerAxes_,
             .owner = owner});
        weight.pieces.back().rowShare.first = sliced ? part * rowShare.extent : 0;
        Values &values = tensors[weight.pieces.back().tensor];
        values.resize(height * width);
        std::ranges::generate(values, [&] { return static_cast<float>(upTo(1 << 20)); });
      }
    artifact.weights = {weight};
  }

  const Weight &weight() const { return artifact.weights[0]; }

  std::string file() const {
    std::vector<TensorToWrite> stored;
    stored.reserve(tensors.size());
    for (const auto &[name, values] : tensors)
      stored.push_back(f32Tensor(name, weight().pieces[0].storedShape, values));
    return safetensorsBytes(stored);
  }

  /// What `rank` holds, an element at a time.
  Values held(int64_t rank) const {
    const Mesh &mesh = artifact.mesh;
    Values matrix(weight().rows * weight().columns);
    for (const WeightPiece &piece : weight().pieces) {
      if (mesh.place(rank, ownerAxes_) != piece.owner)
        continue;
      const int64_t height = piece.sourceRows(), width = piece.sourceColumns();
      const std::vector<int64_t> rows = entriesOf(piece.rowShare, height, mesh, rank);
      const std::vector<int64_t> columns = entriesOf(piece.columnShare, width, mesh, rank);
      const Values &stored = tensors.at(piece.tensor);
      for (size_t r = 0; r < rows.size(); ++r)
        for (size_t c = 0; c < columns.size(); ++c)
          if (rows[r] < height && columns[c] < width)
            matrix[(piece.firstRow + r * piece.rowStride) * columns.size() + c] =
                stored[piece.transposed ? columns[c] * height + rows[r]
                                        : rows[r] * width + columns[c]];
    }
    const int64_t count = std::ssize(matrix) / weight().shards;
    const int64_t holder = rank / (mesh.ranks() / weight().shards);
    return {matrix.begin() + holder * count, matrix.begin() + (holder + 1) * count};
  }

  Artifact artifact;
  std::map<std::string, Values> tensors;

private:
  int64_t upTo(int64_t most) { return 1 + static_cast<int64_t>(random_() % most); }

  /// A share, and how many entries it has.
  std::pair<Share, int64_t> shareOn(std::vector<int32_t> axes, int64_t longestRun) {
    std::ranges::shuffle(axes, random_);
    Share share;
    int64_t parts = 1, entries = longestRun / 2 + upTo(longestRun - longestRun / 2);
    const int64_t run = entries;
    for (const int32_t axis : axes) {
      const int64_t between = upTo(2);
      share.cuts.push_back({axis, parts * between});
      parts *= between * artifact.mesh.primeAxes()[axis].size;
      entries *= between;
    }
    share.extent = axes.empty() ? 0 : parts * run;
    return {share, entries};
  }

  int64_t unpadded(const Share &share, int64_t entries) {
    if (share.cuts.empty())
      return entries;
    return upTo(2) == 1 ? share.extent : share.extent / 2 + upTo(share.extent / 2);
  }

  std::mt19937 &random_;
  AxisSet ownerAxes_ = 0;
};

class Shares : public ::testing::Test {
protected:
  /// Runs `check` on many small cases, and on a few that span several tiles and windows.
  static void forRandomShares(const std::function<void(const RandomShares &)> &check) {
    std::mt19937 random(11);
    for (int trial = 0; trial < 304 && !HasFailure(); ++trial) {
      SCOPED_TRACE(trial);
      check(RandomShares(random, trial < 300 ? 3 : 1100));
    }
  }

  Values load(const Weight &weight, const WeightSource &source, const TransferOptions &options) {
    const auto memory = *device.allocate(weight.bytes());
    auto *values = reinterpret_cast<float *>(memory->address());
    std::fill_n(values, weight.shardElements(), -1.0F);
    EXPECT_OK(loadWeights({&weight, 1}, std::array{memory->address()}, source, device, options));
    return {values, values + weight.shardElements()};
  }

  /// The ranks take turns, with rank 0 last.
  Status save(const Artifact &artifact, const std::vector<Values> &masters) {
    std::vector<std::deque<std::vector<std::byte>>> sent(masters.size());
    for (int64_t rank = std::ssize(masters) - 1; rank >= 0; --rank) {
      const HeldModel model{.artifact = artifact,
                            .device = device,
                            .address =
                                [&](const BufferRef &) {
                                  return reinterpret_cast<DeviceAddress>(masters[rank].data());
                                },
                            .rank = rank,
                            .send =
                                [&](std::span<const std::byte> message) {
                                  sent[rank].emplace_back(message.begin(), message.end());
                                },
                            .receive =
                                [&](int64_t sender, std::vector<std::byte> &message) {
                                  message = sent[sender].at(0);
                                  sent[sender].pop_front();
                                }};
      LLMC_TRY(writeWholeTensors(model, trainedTensors(artifact), DataType::F32,
                                 folder / (rank == 0 ? "saved.safetensors" : "absent/file")));
    }
    EXPECT_TRUE(std::ranges::all_of(sent, [](const auto &left) { return left.empty(); }));
    return {};
  }

  TemporaryFolder folder;
  RecordingDevice device;
};

TEST_F(Shares, EachRankLoadsItsOwnAndZerosForPadding) {
  int64_t loads = 0;
  forRandomShares([&](const RandomShares &shares) {
    Artifact checked = sampleArtifact();
    checked.mesh = shares.artifact.mesh;
    checked.weights.emplace_back(shares.weight()).role = WeightRole::Frozen;
    ASSERT_OK(validateArtifact(checked));

    ASSERT_OK_AND_ASSIGN(const Checkpoint stored,
                         Checkpoint::open(folder.write("model.safetensors", shares.file())));
    ASSERT_OK_AND_ASSIGN(const auto source,
                         makeCheckpointSource(stored, {}, shares.artifact.weights, nullptr));
    for (MeshPlace place{checked.mesh}; place.rank < place.mesh.ranks(); ++place.rank, ++loads) {
      const int64_t batchBytes = 1 + shares.weight().bytes() / (1 + loads % 3);
      device.hostPointers = loads % 2 == 0;
      ASSERT_TRUE(load(shares.weight(), *source, {.batchBytes = batchBytes, .place = place}) ==
                  shares.held(place.rank))
          << "rank " << place.rank;
    }
  });
}

TEST_F(Shares, RandomValuesAreThoseOfOneRank) {
  std::mt19937 random(12);
  const auto source = makeRandomSource();
  for (int trial = 0; trial < 40; ++trial) {
    RandomShares shares(random, 3);
    const WeightPiece &piece = shares.weight().pieces[0];
    if (piece.transposed)
      continue;
    for (auto &[name, values] : shares.tensors)
      values = load(wholeWeight(name, piece.storedShape), *source, {});
    for (MeshPlace place{shares.artifact.mesh}; place.rank < place.mesh.ranks(); ++place.rank)
      ASSERT_EQ(load(shares.weight(), *source, {.place = place}), shares.held(place.rank));
  }
}

TEST_F(Shares, SavingGivesTheWholeTensorsWithoutPadding) {
  forRandomShares([&](const RandomShares &shares) {
    std::vector<Values> masters(shares.artifact.mesh.ranks());
    for (int64_t rank = 0; rank < std::ssize(masters); ++rank)
      masters[rank] = shares.held(rank);
    ASSERT_OK(save(shares.artifact, masters));

    ASSERT_OK_AND_ASSIGN(const Checkpoint saved, Checkpoint::open(folder / "saved.safetensors"));
    ASSERT_EQ(saved.tensors().size(), shares.tensors.size());
    for (const StoredTensor &tensor : saved.tensors()) {
      EXPECT_EQ(tensor.shape, shares.weight().pieces[0].storedShape);
      EXPECT_TRUE(*tensor.readFloats() == shares.tensors.at(tensor.name)) << tensor.name;
    }
  });
}

} // namespace
} // namespace llmc::test
