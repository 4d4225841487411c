// Loads, asynchronous copies, and programmatic dependent launch.
//
// On sm_90 a kernel may start while earlier ones still run. Until waitForEarlierKernels() it may
// read what no kernel of the step writes, such as weights, and touch nothing else.
//
// No load here is non-coherent (`ld.global.nc`, or through `const __restrict__`), because ptxas
// moves those across the wait in both directions: activations would be read too soon, and weights,
// which it does sink below the wait, too late to hide their latency.
#pragma once

#include "kernels/cuda/Types.cuh"

namespace llmc {

/// Lets the next kernel take the room that this one leaves, and fetch its weights meanwhile.
LLMC_DEVICE void releaseNextKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Every block must call this, even one with no work: the next kernel waits for this one alone,
/// and relies on it to have waited for the rest.
LLMC_DEVICE void waitForEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// The first line of a kernel that has no weights to fetch.
LLMC_DEVICE void followEarlierKernels() {
  releaseNextKernel();
  waitForEarlierKernels();
}

// Volatile, so that loads are issued where they are written and not where they are first used.
#define LLMC_LOAD_VECTOR(instruction, address)                                                     \
  Vector vector;                                                                                   \
  asm volatile(instruction ".v4.u32 {%0, %1, %2, %3}, [%4];"                                       \
               : "=r"(vector.words[0]), "=r"(vector.words[1]), "=r"(vector.words[2]),              \
                 "=r"(vector.words[3])                                                             \
               : "l"(address)                                                                      \
               : "memory");                                                                        \
  return vector

/// For what is read once, and so should not evict activations from L1.
LLMC_DEVICE Vector streamVector(const void *address) {
  LLMC_LOAD_VECTOR("ld.global.L1::no_allocate", address);
}
LLMC_DEVICE Vector loadVector(const void *address) { LLMC_LOAD_VECTOR("ld.global", address); }

#undef LLMC_LOAD_VECTOR

LLMC_DEVICE float2 loadPair(const float *address) {
  float2 pair;
  asm volatile("ld.global.v2.f32 {%0, %1}, [%2];"
               : "=f"(pair.x), "=f"(pair.y)
               : "l"(address)
               : "memory");
  return pair;
}

inline constexpr int kLineBytes = 128;

/// Brings a line into L2. That is where writes land too, so it may come before the wait.
LLMC_DEVICE void prefetchLine(const void *address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

LLMC_DEVICE void storeVector(void *address, const Vector &vector) {
  *static_cast<uint4 *>(address) = {vector.words[0], vector.words[1], vector.words[2],
                                    vector.words[3]};
}

/// `kCount` neighbours that a thread moves in one instruction, which their address must allow.
template <int kCount, typename T>
LLMC_DEVICE void loadFloats(const T *source, float (&values)[kCount]) {
  static_assert(kCount == 1 || kCount == kVectorWidth<T>);
  if constexpr (kCount == 1)
    values[0] = toFloat(*source);
  else
    unpack<T>(loadVector(source), values);
}

template <int kCount, typename T>
LLMC_DEVICE void storeFloats(T *destination, const float (&values)[kCount]) {
  static_assert(kCount == 1 || kCount == 4);
  if constexpr (kCount == 1)
    *destination = fromFloat<T>(values[0]);
  else if constexpr (kSame<T, float>)
    storeVector(destination, pack<T>(values));
  else
    *reinterpret_cast<uint2 *>(destination) = {packPair<T>(values[0], values[1]),
                                               packPair<T>(values[2], values[3])};
}

/// Hides how a value was made. Constants added to the result then fold into instructions, where the
/// optimiser would work out each sum before a loop and spend a register on it.
template <typename T>
LLMC_DEVICE T opaque(T value) {
  if constexpr (sizeof(T) == 8)
    asm("" : "+l"(value));
  else
    asm("" : "+r"(value));
  return value;
}

/// The launch's `sharedBytes`.
template <typename T>
LLMC_DEVICE T &dynamicShared() {
  extern __shared__ Vector sharedVectors[];
  return *reinterpret_cast<T *>(sharedVectors);
}

LLMC_DEVICE unsigned sharedAddress(const void *pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

/// Starts to copy a Vector to shared memory. Unless `wanted`, reads nothing and writes zeros.
LLMC_DEVICE void copyAsync(void *shared, const void *global, bool wanted = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(sharedAddress(shared)),
               "l"(global), "r"(wanted ? 16 : 0)
               : "memory");
}

/// Makes one group of the copies that this thread has started.
LLMC_DEVICE void commitCopies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// A block-wide barrier, after which all but the newest `kPending` groups have arrived.
template <int kPending = 0>
LLMC_DEVICE void awaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
  __syncthreads();
}

} // namespace llmc
