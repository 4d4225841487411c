// The entry points of libcublasLt.
#include "test/cuda-standin/cublas/Matmul.h"
#include "test/cuda-standin/driver/Context.h"

#include <cublasLt.h>

#include <utility>

using namespace llmc::standin;

namespace {

constexpr uint64_t kCodeBytes = 64 << 20;

struct Library {
  bool hasLoadedCode = false; ///< The real one takes that memory at its first matmul.
};

struct Operation {
  bool transposesA = false, transposesB = false;
};

/// A preference. An algorithm holds one too: it needs all that the caller has promised.
struct Promises {
  uint64_t workspaceBytes = 0;
  std::array<uint32_t, 4> alignments{256, 256, 256, 256}; ///< Of A, B, C and D.
  uint32_t reductionSchemes = CUBLASLT_REDUCTION_SCHEME_MASK;
  bool splits = true; ///< K, as the heuristic is always keen to.
};
static_assert(sizeof(Promises) <= sizeof(cublasLtMatmulAlgo_t));

Promises promisesOf(const cublasLtMatmulAlgo_t *algorithm) {
  Promises promises;
  if (algorithm)
    std::memcpy(static_cast<void *>(&promises), algorithm->data, sizeof promises);
  return promises;
}

cublasStatus_t call(const char *entryPoint, const std::function<void(Context &)> &body) {
  switch (inContext(entryPoint, body)) {
  case CUDA_SUCCESS:
    return CUBLAS_STATUS_SUCCESS;
  case CUDA_ERROR_INVALID_VALUE:
  case CUDA_ERROR_INVALID_HANDLE:
    return CUBLAS_STATUS_INVALID_VALUE;
  case CUDA_ERROR_NOT_SUPPORTED:
    return CUBLAS_STATUS_NOT_SUPPORTED;
  default:
    return CUBLAS_STATUS_EXECUTION_FAILED;
  }
}

template <typename T>
T attributeValue(const void *buffer, size_t bytes) {
  if (bytes != sizeof(T))
    fault(CUDA_ERROR_INVALID_VALUE, "the attribute has {} bytes, not {}", sizeof(T), bytes);
  return *static_cast<const T *>(buffer);
}

Matmul describe(const Context &context, cublasLtHandle_t library, cublasLtMatmulDesc_t operation,
                const std::array<cublasLtMatrixLayout_t, 4> &layouts) {
  context.find<Library>(library);
  const auto matrix = [&](int index) { return *context.find<Matrix>(layouts[index]); };
  Matmul matmul{matrix(0), matrix(1), matrix(2), matrix(3)};
  matmul.a.transposed = context.find<Operation>(operation)->transposesA;
  matmul.b.transposed = context.find<Operation>(operation)->transposesB;
  matmul.check();
  return matmul;
}

} // namespace

const char *cublasLtGetStatusName(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_INVALID_VALUE)
    return "CUBLAS_STATUS_INVALID_VALUE";
  return status == CUBLAS_STATUS_NOT_SUPPORTED ? "CUBLAS_STATUS_NOT_SUPPORTED"
                                               : "CUBLAS_STATUS_EXECUTION_FAILED";
}

size_t cublasLtGetVersion() { return size_t{LLMC_STANDIN_CUBLAS_MAJOR} * 10000; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t *library) {
  return call(__func__, [&](Context &context) {
    if (Settings::get().driverVersion / 1000 < LLMC_STANDIN_CUBLAS_MAJOR)
      fault(CUDA_ERROR_NOT_SUPPORTED, "the driver is older than this cuBLASLt");
    context.publish(library, std::make_shared<Library>());
  });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t library) {
  return call(__func__, [&](Context &context) { context.destroy<Library>(library); });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *operation,
                                        cublasComputeType_t computeType, cudaDataType_t scaleType) {
  return call(__func__, [&](Context &context) {
    if (computeType != CUBLAS_COMPUTE_32F || scaleType != CUDA_R_32F)
      fault(CUDA_ERROR_NOT_SUPPORTED, "only true f32 sums with f32 scales are known");
    context.publish(operation, std::make_shared<Operation>());
  });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return call(__func__, [&](Context &context) { context.destroy<Operation>(operation); });
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void *buffer, size_t bytes) {
  return call(__func__, [&](Context &context) {
    Operation &operation = *context.find<Operation>(handle);
    if (attribute == CUBLASLT_MATMUL_DESC_TRANSA)
      operation.transposesA = attributeValue<int32_t>(buffer, bytes) != CUBLAS_OP_N;
    else if (attribute == CUBLASLT_MATMUL_DESC_TRANSB)
      operation.transposesB = attributeValue<int32_t>(buffer, bytes) != CUBLAS_OP_N;
    else
      fault(CUDA_ERROR_NOT_SUPPORTED, "attribute {} is unknown", static_cast<int>(attribute));
  });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t stride) {
  return call(__func__, [&](Context &context) {
    const Matrix matrix{type, rows, columns, static_cast<uint64_t>(std::max<int64_t>(stride, 0))};
    context.publish(layout, std::make_shared<Matrix>(matrix));
  });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return call(__func__, [&](Context &context) { context.destroy<Matrix>(layout); });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference) {
  return call(__func__,
              [&](Context &context) { context.publish(preference, std::make_shared<Promises>()); });
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return call(__func__, [&](Context &context) { context.destroy<Promises>(preference); });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void *buffer, size_t bytes) {
  return call(__func__, [&](Context &context) {
    Promises &promises = *context.find<Promises>(preference);
    const int matrix = attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
      promises.workspaceBytes = attributeValue<uint64_t>(buffer, bytes);
    else if (matrix >= 0 && matrix < 4)
      promises.alignments[matrix] = attributeValue<uint32_t>(buffer, bytes);
    else if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
      promises.reductionSchemes = attributeValue<uint32_t>(buffer, bytes);
    else
      fault(CUDA_ERROR_NOT_SUPPORTED, "attribute {} is unknown", static_cast<int>(attribute));
  });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t library,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t *results,
                                              int *found) {
  return call(__func__, [&](Context &context) {
    if (wanted < 1)
      fault(CUDA_ERROR_INVALID_VALUE, "{} algorithms are asked for", wanted);
    const Matmul matmul = describe(context, library, operation, {a, b, c, d});
    Promises promises = *context.find<Promises>(preference);
    // As CUDA 13.3 may.
    if (promises.workspaceBytes > 0 && (matmul.d.rows == 1 || matmul.d.columns == 1))
      throw Fault{CUDA_ERROR_NOT_SUPPORTED};
    // NVIDIA does not promise that a mask without any scheme rules every split out.
    *found = std::min(wanted, 2);
    for (int index = 0; index < *found; ++index) {
      promises.splits = index == 0 || promises.reductionSchemes != CUBLASLT_REDUCTION_SCHEME_NONE;
      results[index] = {.workspaceSize = promises.workspaceBytes, .state = CUBLAS_STATUS_SUCCESS};
      std::memcpy(results[index].algo.data, &promises, sizeof promises);
    }
  });
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t *algorithm,
                                                    cublasLtMatmulAlgoConfigAttributes_t attribute,
                                                    void *buffer, size_t bytes, size_t *written) {
  return call(__func__, [&](Context &) {
    if (attribute != CUBLASLT_ALGO_CONFIG_SPLITK_NUM || bytes != sizeof(int32_t))
      fault(CUDA_ERROR_NOT_SUPPORTED, "only the number of splits is known, in 4 bytes");
    *static_cast<int32_t *>(buffer) = promisesOf(algorithm).splits ? 2 : 1;
    *written = bytes;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t library, cublasLtMatmulDesc_t operation,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t aLayout,
                              const void *b, cublasLtMatrixLayout_t bLayout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t cLayout, void *d,
                              cublasLtMatrixLayout_t dLayout, const cublasLtMatmulAlgo_t *algorithm,
                              void *workspace, size_t workspaceBytes, cudaStream_t stream) {
  return call(__func__, [&](Context &context) {
    Matmul matmul = describe(context, library, operation, {aLayout, bLayout, cLayout, dLayout});
    matmul.alpha = *static_cast<const float *>(alpha);
    matmul.beta = *static_cast<const float *>(beta);
    const Promises promises = promisesOf(algorithm);
    matmul.splits = promises.splits;
    if (!std::exchange(context.find<Library>(library)->hasLoadedCode, true))
      context.takeOverhead(kCodeBytes);

    const std::array<std::pair<Matrix *, const void *>, 4> operands{
        {{&matmul.a, a}, {&matmul.b, b}, {&matmul.c, c}, {&matmul.d, d}}};
    for (size_t index = 0; index < operands.size(); ++index) {
      Matrix &matrix = *operands[index].first;
      matrix.address = reinterpret_cast<uint64_t>(operands[index].second);
      const auto alignment = std::max<uint64_t>(promises.alignments[index], matrix.elementBytes());
      if (matrix.address % alignment)
        fault(CUDA_ERROR_INVALID_VALUE, "misaligned: {} is at {:#x}, and must be aligned to {}",
              "ABCD"[index], matrix.address, alignment);
    }
    const auto scratch = reinterpret_cast<uint64_t>(workspace);
    if (workspaceBytes < promises.workspaceBytes || scratch % 256)
      fault(CUDA_ERROR_INVALID_VALUE, "the workspace needs {} bytes, aligned to 256",
            promises.workspaceBytes);

    const auto run = [=, &memory = context.memory](const Accessor &accessor) {
      // One byte is enough to catch two streams that share a workspace.
      if (const char mark = 0; workspaceBytes > 0) {
        memory.checkBounds(scratch, workspaceBytes);
        memory.write(accessor, scratch, &mark, 1);
      }
      matmul.run(memory, accessor);
    };
    context.queue.submit(context.stream(stream), {Work::Kind::Kernel, "cublasLtMatmul", run});
  });
}
