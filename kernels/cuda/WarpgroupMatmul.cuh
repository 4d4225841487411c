// A matmul of many rows whose epilogue runs beside it, so that the sums never leave the chip.
//
// A block stays on its multiprocessor and goes from tile to tile. One warp feeds the factors
// through a ring in shared memory. Two warpgroups multiply, leave the sums in shared memory,
// rounded, and start on the next tile, while the other warps run the epilogue. The blocks of a
// cluster take tiles one above the other, and each fetches a part of the weights for all.
#pragma once

#include "kernels/cuda/BulkCopy.cuh"
#include "kernels/cuda/WideEpilogue.cuh"

#ifdef LLMC_HOPPER
#define LLMC_CLUSTER(blocks) __cluster_dims__(blocks, 1, 1)
#else
#define LLMC_CLUSTER(blocks)
#endif

namespace llmc {

struct WarpgroupMatmulShape {
  int columns, sizeK; ///< Stored rows are multiples of 8, and the last run is filled with zeros.
  bool transposed;    ///< The weight is [K, columns].
  int tileColumns;    ///< 128, 192 or 256.
  int stages;
  int clusterBlocks;
  int finishingWarps; ///< 3, or 7 if the sums leave the registers for them.
};

template <typename T, typename Epilogue>
struct WarpgroupMatmulArguments {
  const T *input, *weight;
  TensorMap *maps; ///< Room for two for each block.
  long long rows;
  Epilogue epilogue;
};

template <WarpgroupMatmulShape kShape, typename T, typename Epilogue>
class WarpgroupMatmul {
  static constexpr int kRows = 2 * kWarpgroupRows, kColumns = kShape.tileColumns;
  static constexpr int kSizeK = kPanelColumns, kSteps = ceilDiv(kShape.sizeK, kSizeK);
  static constexpr int kStages = kShape.stages, kCluster = kShape.clusterBlocks;
  static constexpr int kMultiplyingWarps = 2 * kWarpgroupWarps,
                       kFinishingWarps = kShape.finishingWarps;
  static constexpr int kFeedingWarp = kMultiplyingWarps + kFinishingWarps;
  static constexpr Along kWeightRows = kShape.transposed ? Along::K : Along::Result;
  static constexpr int kStoredRows = kShape.transposed ? kSizeK : kColumns;
  static constexpr int kStoredColumns = kShape.transposed ? kColumns : kSizeK;

  struct Stage {
    SwizzledTile<T, kRows, kSizeK> input;
    SwizzledTile<T, kStoredRows, kStoredColumns> weight;
  };
  struct Shared {
    Stage stages[kStages];
    SwizzledTile<T, kRows, kColumns> sums;
    TensorMap maps[2];
    Barrier filled[kStages], emptied[kStages], sumsFilled, sumsEmptied;
  };
  struct Corner {
    int row, column;
  };

public:
  LLMC_DEVICE explicit WarpgroupMatmul(const WarpgroupMatmulArguments<T, Epilogue> &arguments)
      : arguments_(arguments), rows_(static_cast<int>(arguments.rows)) {}

#ifdef LLMC_HOPPER
  LLMC_DEVICE void run() {
    const int warp = uniformWarpIndex();
    if (warp == kFeedingWarp)
      prepare();
    publishBarriers();
    followEarlierKernels();
    if (warp < kMultiplyingWarps)
      multiply(warp);
    else if (warp == kFeedingWarp)
      feed();
    else
      finish();
  }
#else
  /// The same tiles, with all warps doing each thing in turn.
  LLMC_DEVICE void run() {
    const bool multiplies = warpIndex() < kMultiplyingWarps;
    const int firstRow = warpIndex() / kWarpgroupWarps * kWarpgroupRows;
    Stage &stage = shared().stages[0];
    followEarlierKernels();
    forEachTile([&](Corner corner, int) {
      float sums[kColumns / 8][4];
#pragma unroll 1
      for (int sizeK = 0; sizeK < kShape.sizeK; sizeK += kSizeK) {
        copyTile(stage.input, arguments_.input, {corner.row, sizeK}, {rows_, kShape.sizeK});
        copyTile(stage.weight, arguments_.weight, asStored(corner.column, sizeK),
                 asStored(kShape.columns, kShape.sizeK));
        commitCopies();
        awaitCopies();
        if (multiplies)
          startMatmul<T, kSizeK>(sums, factorIn(stage.input, firstRow),
                                 factorIn<kWeightRows>(stage.weight), sizeK > 0);
        __syncthreads();
      }
      if (multiplies)
        leaveSums(sums, corner);
      __syncthreads();
      if (!multiplies)
        finishTile(corner);
    });
  }
#endif

private:
  static constexpr int kRuns = kColumns / kRunColumns;
  static constexpr int kSweepRows = kFinishingWarps * kWarpSize / kRuns;

  LLMC_DEVICE static Shared &shared() { return swizzledShared<Shared>(); }
  LLMC_DEVICE static Corner asStored(int column, int sizeK) {
    return kShape.transposed ? Corner{sizeK, column} : Corner{column, sizeK};
  }

  /// Calls `visit(corner, count so far)` for this block's tiles. Tiles that are in progress
  /// together form a near square, whose factors stay in the L2 cache.
  template <typename Visit>
  LLMC_DEVICE void forEachTile(Visit visit) const {
    constexpr int kAcross = ceilDiv(kShape.columns, kColumns), kBand = 16 / kCluster;
    const int down = ceilDiv(rows_, kRows * kCluster), clusters = gridDim.x / kCluster;
#pragma unroll 1
    for (int tile = blockIdx.x / kCluster, count = 0; tile < down * kAcross; tile += clusters) {
      const int top = tile / (kBand * kAcross) * kBand, height = min(kBand, down - top);
      const unsigned inBand = tile - top * kAcross;
      const int row = (top + inBand % height) * kCluster + blockIdx.x % kCluster;
      visit(Corner{row * kRows, static_cast<int>(inBand / height) * kColumns}, count++);
    }
  }

  /// An epilogue may round the sums itself, and change them first. That holds up the matmuls.
  LLMC_DEVICE void leaveSums(const float (&sums)[kColumns / 8][4], Corner corner) const {
    if constexpr (requires { Epilogue::kRoundsSums; }) {
      arguments_.epilogue.round(sums, corner.row + warpIndex() * 16 + quadIndex(), corner.column,
                                [](int tile, const FragmentA &rounded) { leave(tile, rounded); });
    } else {
#pragma unroll
      for (int tile = 0; tile < kColumns / 8; tile += 2)
        leave(tile, roundToA<T>(sums, tile));
    }
  }

  /// The warp's 16 columns from 8 * tile on.
  LLMC_DEVICE static void leave(int tile, const FragmentA &rounded) {
    const int row = warpIndex() * 16;
#ifdef LLMC_HOPPER
    const T *place = shared().sums.place(row + laneIndex() % 16, (tile + laneIndex() / 16) * 8);
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                     sharedAddress(place)),
                 "r"(rounded.words[0]), "r"(rounded.words[1]), "r"(rounded.words[2]),
                 "r"(rounded.words[3])
                 : "memory");
#else
#pragma unroll
    for (int word = 0; word < 4; ++word)
      *reinterpret_cast<unsigned *>(shared().sums.place(
          row + word % 2 * 8 + quadIndex(), (tile + word / 2) * 8 + 2 * indexInQuad())) =
          rounded.words[word];
#endif
  }

  /// A finishing thread's share of a tile: one run of columns in every kSweepRows-th row.
  struct Share {
    int firstRow, endRow, run;
  };
  LLMC_DEVICE Share shareOf(Corner corner) const {
    const unsigned thread = threadIndex() - kMultiplyingWarps * kWarpSize;
    const int row = thread / kRuns, run = corner.column / kRunColumns + thread % kRuns;
    const bool works = row < kSweepRows && run < ceilDiv(kShape.columns, kRunColumns);
    return {corner.row + row, works ? min(corner.row + kRows, rows_) : 0, run};
  }

  LLMC_DEVICE void finishTile(Corner corner) const {
    constexpr int kBatch = kRowsInFlight<Epilogue>;
    const Share share = shareOf(corner);
#pragma unroll 1
    for (int row = share.firstRow; row < share.endRow; row += kBatch * kSweepRows)
      finishRows<kBatch>(arguments_.epilogue, row, kSweepRows, share.endRow, share.run,
                         [&](int index, float *sums) {
                           const uint4 words = *reinterpret_cast<const uint4 *>(
                               shared().sums.place(row + index * kSweepRows - corner.row,
                                                   share.run * kRunColumns - corner.column));
                           unpack<T>({words.x, words.y, words.z, words.w}, sums);
                         });
  }

#ifdef LLMC_HOPPER
  /// Where a warp is in the ring.
  struct Cursor {
    int stage = 0, turn = 0;
    LLMC_DEVICE void advance() {
      if (++stage == kStages)
        *this = {0, turn + 1};
    }
  };

  LLMC_DEVICE void prepare() const {
    const Corner size = asStored(kShape.columns, kShape.sizeK);
    shared().maps[0].describe(arguments_.input, rows_, kShape.sizeK, kRows);
    shared().maps[1].describe(arguments_.weight, size.row, size.column, kStoredRows / kCluster);
    if (laneIndex() == 0) {
      for (int stage = 0; stage < kStages; ++stage) {
        shared().filled[stage].create(1);
        shared().emptied[stage].create(kMultiplyingWarps * kCluster);
      }
      shared().sumsFilled.create(kMultiplyingWarps * kWarpSize);
      shared().sumsEmptied.create(kFinishingWarps * kWarpSize);
    }
    __syncwarp();
  }

  LLMC_DEVICE void feed() const {
    TensorMap *maps = arguments_.maps + 2 * blockIdx.x;
    shared().maps[0].publishAt(maps);
    shared().maps[1].publishAt(maps + 1);
    if (laneIndex() != 0)
      return;
    const int part = blockIdx.x % kCluster * (kStoredRows / kCluster);
    Cursor at;
    forEachTile([&](Corner corner, int) {
#pragma unroll 1
      for (int sizeK = 0; sizeK < kShape.sizeK; sizeK += kSizeK, at.advance()) {
        Stage &stage = shared().stages[at.stage];
        Barrier &filled = shared().filled[at.stage];
        shared().emptied[at.stage].await(at.turn - 1);
        filled.arriveAndExpect(sizeof(Stage));
        copyBox(&stage.input, maps, corner.row, sizeK, filled);
        const Corner from = asStored(corner.column, sizeK);
#pragma unroll
        for (int panel = 0; panel < kStoredColumns / kPanelColumns; ++panel)
          copyBox<kCluster>(stage.weight.panels[panel][part], maps + 1, from.row + part,
                            from.column + panel * kPanelColumns, filled);
      }
    });
    // The block must outlive the arrivals that the cluster's other blocks still send it.
    for (int stage = 0; stage < kStages; ++stage, at.advance())
      shared().emptied[at.stage].await(at.turn - 1);
  }

  LLMC_DEVICE void multiply(int warp) const {
    const int firstRow = warp / kWarpgroupWarps * kWarpgroupRows;
    const auto release = [](int stage) {
      if (laneIndex() < kCluster)
        shared().emptied[stage].arriveIn(laneIndex());
    };
    float sums[kColumns / 8][4];
    Cursor at;
    forEachTile([&](Corner corner, int count) {
      int previous = 0;
#pragma unroll 1
      for (int step = 0; step < kSteps; ++step, at.advance()) {
        const Stage &stage = shared().stages[at.stage];
        shared().filled[at.stage].await(at.turn);
        startMatmul<T, kSizeK>(sums, factorIn(stage.input, firstRow),
                               factorIn<kWeightRows>(stage.weight), step > 0);
        awaitMatmuls<1>();
        if (step > 0)
          release(previous);
        previous = at.stage;
      }
      awaitMatmuls<0>(sums);
      release(previous);
      shared().sumsEmptied.await(count - 1);
      leaveSums(sums, corner);
      shared().sumsFilled.arrive();
    });
  }

  LLMC_DEVICE void finish() const {
    forEachTile([&](Corner corner, int count) {
      if constexpr (Epilogue::kLoads > 0) {
        const Share share = shareOf(corner);
        const float unknown[kRunColumns] = {};
        Prefetching memory;
#pragma unroll 1
        for (int row = share.firstRow; row < share.endRow; row += kSweepRows)
          arguments_.epilogue(memory, row, share.run, unknown);
      }
      shared().sumsFilled.await(count);
      finishTile(corner);
      shared().sumsEmptied.arrive();
    });
  }
#else
  template <int kHeight, int kWidth>
  LLMC_DEVICE static void copyTile(SwizzledTile<T, kHeight, kWidth> &tile, const T *matrix,
                                   Corner from, Corner size) {
    for (int at = 8 * threadIndex(); at < kHeight * kWidth; at += 8 * blockDim.x) {
      const int row = from.row + at / kWidth, column = from.column + at % kWidth;
      copyAsync(tile.place(at / kWidth, at % kWidth), matrix + size_t(row) * size.column + column,
                row < size.row && column < size.column);
    }
  }
#endif

  const WarpgroupMatmulArguments<T, Epilogue> &arguments_;
  int rows_;
};

/// Grid: whole clusters, at most a block for each multiprocessor.
template <WarpgroupMatmulShape kShape, typename T, typename Epilogue>
LLMC_DEVICE void warpgroupMatmul(const WarpgroupMatmulArguments<T, Epilogue> &arguments) {
  WarpgroupMatmul<kShape, T, Epilogue>(arguments).run();
}

} // namespace llmc
