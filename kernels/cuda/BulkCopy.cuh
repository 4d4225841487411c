// Hopper's copy engine, TMA, and the barriers on which its copies arrive. For sm_90a alone.
#pragma once

#include "kernels/cuda/Warpgroup.cuh"

namespace llmc {

/// Opens each time that `count` arrivals and all the bytes that they announced have come.
class alignas(8) Barrier {
public:
  LLMC_DEVICE void create(int count) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(count) : "memory");
  }

  LLMC_DEVICE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }
  /// At the same barrier of a block of this cluster.
  LLMC_DEVICE void arriveIn(int block) {
    asm volatile("{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
                 "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(address()),
                 "r"(block)
                 : "memory");
  }
  LLMC_DEVICE void arriveAndExpect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }

  /// Waits for opening number `turn`, counted from 0. Number -1 is always past. A wait of about 20
  /// seconds fails the kernel, which would otherwise hold the GPU for ever: the timer's high word
  /// counts 2^32 ns.
  LLMC_DEVICE void await(int turn) {
    asm volatile(R"({
        .reg .pred open, patient;
        .reg .u32 start, ticks;
        mbarrier.try_wait.parity.shared::cta.b64 open, [%0], %1;
        @open bra done;
        mov.u32 start, %%globaltimer_hi;
      again:
        mbarrier.try_wait.parity.shared::cta.b64 open, [%0], %1;
        @open bra done;
        mov.u32 ticks, %%globaltimer_hi;
        sub.u32 ticks, ticks, start;
        setp.lt.u32 patient, ticks, 5;
        @patient bra again;
        trap;
      done:
      })" ::"r"(address()),
                 "r"(turn & 1)
                 : "memory");
  }

  LLMC_DEVICE unsigned address() const { return sharedAddress(this); }

private:
  unsigned long long state_;
};

/// A barrier for all threads of the cluster, after which all can use the Barriers made before it.
LLMC_DEVICE void publishBarriers() {
  asm volatile("fence.mbarrier_init.release.cluster;"
               "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::
                   : "memory");
}

/// Tells the copy engine about a dense matrix of 16-bit elements, of which it copies boxes one
/// panel wide into a SwizzledTile. What lies outside the matrix comes as zeros.
struct alignas(128) TensorMap {
  unsigned words[kWarpSize];

  /// For a map in shared memory. A whole warp calls this.
  LLMC_DEVICE void describe(const void *matrix, int rows, int columns, int boxRows) {
    words[laneIndex()] = 0;
    __syncwarp();
    // The rank is the last axis's number. Type 1 is u16, and swizzle 3 is that of 128 bytes.
    if (laneIndex() == 0)
      asm volatile(R"(
        tensormap.replace.tile.global_address.shared::cta.b1024.b64 [%0], %1;
        tensormap.replace.tile.rank.shared::cta.b1024.b32 [%0], 1;
        tensormap.replace.tile.box_dim.shared::cta.b1024.b32 [%0], 0, 64;
        tensormap.replace.tile.box_dim.shared::cta.b1024.b32 [%0], 1, %5;
        tensormap.replace.tile.global_dim.shared::cta.b1024.b32 [%0], 0, %3;
        tensormap.replace.tile.global_dim.shared::cta.b1024.b32 [%0], 1, %2;
        tensormap.replace.tile.global_stride.shared::cta.b1024.b64 [%0], 0, %4;
        tensormap.replace.tile.element_stride.shared::cta.b1024.b32 [%0], 0, 1;
        tensormap.replace.tile.element_stride.shared::cta.b1024.b32 [%0], 1, 1;
        tensormap.replace.tile.elemtype.shared::cta.b1024.b32 [%0], 1;
        tensormap.replace.tile.interleave_layout.shared::cta.b1024.b32 [%0], 0;
        tensormap.replace.tile.swizzle_mode.shared::cta.b1024.b32 [%0], 3;
        tensormap.replace.tile.fill_mode.shared::cta.b1024.b32 [%0], 0;)"
                   :
                   : "r"(sharedAddress(this)), "l"(matrix), "r"(rows), "r"(columns),
                     "l"(2LL * columns), "r"(boxRows)
                   : "memory");
    __syncwarp();
  }

  /// The copy engine reads maps from global memory. The warp that will start copies calls this.
  LLMC_DEVICE void publishAt(TensorMap *global) const {
    asm volatile("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync."
                 "aligned [%0], [%1], 128;"
                 "fence.proxy.tensormap::generic.acquire.gpu [%0], 128;"
                 "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::"l"(global),
                 "r"(sharedAddress(this))
                 : "memory");
    __syncwarp();
  }
};

/// Starts to copy the box at (row, column) to `shared`, and reports its bytes to `barrier`, in each
/// of the cluster's `kBlocks`.
template <int kBlocks = 1>
LLMC_DEVICE void copyBox(void *shared, const TensorMap *map, int row, int column,
                         const Barrier &barrier) {
#define LLMC_COPY_BOX(option, mask)                                                                \
  asm volatile(                                                                                    \
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes" option         \
      " [%0], [%1, {%2, %3}], [%4]" mask ";" ::"r"(sharedAddress(shared)),                         \
      "l"(map), "r"(column), "r"(row), "r"(barrier.address()),                                     \
      "h"(static_cast<unsigned short>((1 << kBlocks) - 1))                                         \
      : "memory")
  if constexpr (kBlocks == 1)
    LLMC_COPY_BOX("", "");
  else
    LLMC_COPY_BOX(".multicast::cluster", ", %5");
#undef LLMC_COPY_BOX
}

} // namespace llmc
