#include "runtime/checkpoint/LoadWeights.h"

#include "runtime/checkpoint/Quantize.h"

#include <atomic>
#include <sched.h>
#include <thread>

namespace llmc {
namespace {

/// Consecutive elements of one weight, or bytes of a quantized one.
struct Window {
  const Weight *weight;
  int64_t first, end;
  DeviceAddress destination;
  int64_t bytes;
  int64_t offsetInBatch;
};

/// The windows of its values and its scales are number `window` and the next.
struct BandInBatch {
  Band band;
  size_t window;
};

struct Batch {
  std::vector<Window> windows;
  std::vector<BandInBatch> bands; ///< Of the weights that are quantized.
  int64_t bytes = 0;
};

void addQuantized(const Weight &weight, DeviceAddress address, const TransferOptions &options,
                  std::vector<Batch> &batches) {
  const Band held = heldBand(weight, options.place);
  const int64_t firstHeld = firstHeldByte(weight, options.place);
  const int64_t step = bandStep(weight),
                stepBytes = step * rowBytes(weight.encoding(), weight.columns);
  for (int64_t row = held.firstRow; row < held.endRow;) {
    if (batches.empty() || batches.back().bytes + stepBytes > options.batchBytes)
      batches.emplace_back();
    Batch &batch = batches.back();
    const int64_t rows =
        std::min(std::max<int64_t>((options.batchBytes - batch.bytes) / stepBytes, 1) * step,
                 held.endRow - row);
    const Band band = narrowed(held, row, row + rows);
    batch.bands.push_back({band, batch.windows.size()});
    for (const BufferPart &part : {band.values, band.scales}) {
      batch.windows.push_back({&weight, part.first, part.end, address + (part.first - firstHeld),
                               part.end - part.first, batch.bytes});
      batch.bytes += part.end - part.first;
    }
    row += rows;
  }
}

/// Batches end with a row, and exceed `batchBytes` only to hold a single longer one.
std::vector<Batch> cutIntoBatches(std::span<const Weight> weights,
                                  std::span<const DeviceAddress> addresses,
                                  const TransferOptions &options) {
  std::vector<Batch> batches;
  for (size_t index = 0; index < weights.size(); ++index) {
    const Weight &weight = weights[index];
    if (isQuantized(weight.type)) {
      addQuantized(weight, addresses[index], options, batches);
      continue;
    }
    const int64_t size = byteSize(weight.type), rowBytes = weight.columns * size;
    const int64_t firstHeld = firstShardElement(weight, options.place);
    const int64_t endHeld = firstHeld + weight.shardElements();
    for (int64_t first = firstHeld; first < endHeld;) {
      if (batches.empty() || batches.back().bytes + rowBytes > options.batchBytes)
        batches.emplace_back();
      Batch &batch = batches.back();
      const int64_t rows =
          std::clamp<int64_t>((options.batchBytes - batch.bytes) / rowBytes, 1, weight.rows);
      const int64_t end = std::min((first / weight.columns + rows) * weight.columns, endHeld);
      batch.windows.push_back({&weight, first, end, addresses[index] + (first - firstHeld) * size,
                               (end - first) * size, batch.bytes});
      batch.bytes += (end - first) * size;
      first = end;
    }
  }
  return batches;
}

int chooseThreads(int asked) {
  // More than this many only contend for the memory bus.
  constexpr int kMostThreads = 12;
  cpu_set_t cores;
  const int usable = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
  return std::min(asked > 0 ? asked : usable, kMostThreads);
}

/// Fills batches in host memory, on several threads.
class BatchFiller {
public:
  BatchFiller(const WeightSource &source, const MeshPlace &place, int threads)
      : source_(source), place_(place), threads_(threads) {
    scratch_ = std::make_unique_for_overwrite<TileScratch[]>(threads);
  }

  /// With no `staging`, each window is written at its destination.
  Status fill(const Batch &batch, std::byte *staging) {
    const auto placeOf = [staging](const Window &window) {
      return staging ? staging + window.offsetInBatch
                     : reinterpret_cast<std::byte *>(window.destination);
    };
    tiles_.clear();
    for (const Window &window : batch.windows)
      if (!isQuantized(window.weight->type))
        appendTiles(*window.weight, place_, window.first, window.end, placeOf(window), tiles_);
    bands_.clear();
    for (auto [band, window] : batch.bands) {
      band.values.destination = placeOf(batch.windows[window]);
      band.scales.destination = placeOf(batch.windows[window + 1]);
      appendBands(band, bands_);
    }

    // A thread takes neighbouring tiles, so that it reads in sequence and faults in its own pages.
    constexpr int64_t kBytesPerTurn = 2 << 20;
    const int64_t turns =
        std::max(ceilDiv(batch.bytes, kBytesPerTurn), bands_.empty() ? 1 : int64_t{threads_});
    const int64_t count = std::ssize(tiles_), tilesPerTurn = ceilDiv(count, turns);
    std::atomic<int64_t> next = 0, nextBand = 0;
    const auto work = [&](TileScratch &scratch) {
      BandFiller quantizer(source_, place_, scratch);
      for (int64_t index = 0; (index = nextBand++) < std::ssize(bands_);)
        LLMC_TRY(quantizer.fill(bands_[index]));
      for (int64_t first = 0; (first = next.fetch_add(tilesPerTurn)) < count;)
        for (int64_t index = first; index < std::min(count, first + tilesPerTurn); ++index)
          LLMC_TRY(fill(tiles_[index], scratch));
      return Status();
    };

    std::vector<Status> outcomes(std::min<int64_t>(threads_, turns));
    {
      std::vector<std::jthread> others;
      for (size_t thread = 1; thread < outcomes.size(); ++thread)
        others.emplace_back([&, thread] { outcomes[thread] = work(scratch_[thread]); });
      outcomes[0] = work(scratch_[0]);
    }
    for (const Status &outcome : outcomes)
      LLMC_TRY(outcome);
    return {};
  }

private:
  Status fill(const Tile &tile, TileScratch &scratch) const {
    if (tile.piece)
      return tile.rounding ? CodeReader(source_, place_, scratch).fill(tile)
                           : source_.fill(tile, scratch);
    fillWithZeros(tile);
    return {};
  }

  const WeightSource &source_;
  const MeshPlace &place_;
  int threads_;
  std::unique_ptr<TileScratch[]> scratch_;
  std::vector<Tile> tiles_;
  std::vector<Band> bands_;
};

/// Pinned memory, and the fence that passes once the device has read it.
class StagingBuffer {
public:
  Status send(const Batch &batch, int64_t capacity, BatchFiller &filler, Device &device) {
    if (memory_) {
      LLMC_TRY(emptied_->wait());
    } else {
      LLMC_ASSIGN(emptied_, device.makeFence());
      LLMC_ASSIGN(memory_, device.allocatePinned(capacity));
    }
    auto *staging = reinterpret_cast<std::byte *>(memory_->address());
    LLMC_TRY(filler.fill(batch, staging));
    for (const Window &window : batch.windows)
      if (window.bytes > 0)
        LLMC_TRY(device.upload(window.destination, staging + window.offsetInBatch, window.bytes));
    return emptied_->record();
  }

private:
  std::unique_ptr<Allocation> memory_;
  std::unique_ptr<Fence> emptied_;
};

} // namespace

Status loadWeights(std::span<const Weight> weights, std::span<const DeviceAddress> addresses,
                   const WeightSource &source, Device &device, const TransferOptions &options) {
  const std::vector<Batch> batches = cutIntoBatches(weights, addresses, options);
  int64_t total = 0, largest = 0, loaded = 0;
  for (const Batch &batch : batches) {
    total += batch.bytes;
    largest = std::max(largest, batch.bytes);
  }

  LLMC_ASSIGN(const auto withUnits, makeUnitSource(source, weights));
  BatchFiller filler(*withUnits, options.place, chooseThreads(options.threads));
  std::array<StagingBuffer, 2> staging;
  Status status;
  for (size_t index = 0; index < batches.size() && status.ok(); ++index) {
    const Batch &batch = batches[index];
    const bool inPlace = std::ranges::all_of(batch.windows, [&](const Window &window) {
      return device.isHostPointer(window.destination);
    });
    status = inPlace ? filler.fill(batch, nullptr)
                     : staging[index % 2].send(batch, largest, filler, device);
    loaded += batch.bytes;
    if (status.ok() && options.progress)
      options.progress(loaded, total);
  }
  // The staging buffers must outlive the copies from them.
  const Status drained = device.synchronize();
  return status.ok() ? drained : status;
}

Status fillRows(const Weight &weight, int64_t firstRow, int64_t endRow, const WeightSource &source,
                void *destination, const MeshPlace &place) {
  const int64_t first = firstRow * weight.columns, end = endRow * weight.columns;
  const int64_t bytes = (end - first) * byteSize(weight.type);
  const Batch batch{.windows = {{&weight, first, end, 0, bytes, 0}}, .bytes = bytes};
  return BatchFiller(source, place, chooseThreads(0))
      .fill(batch, static_cast<std::byte *>(destination));
}

} // namespace llmc
