#include "runtime/device/cuda/Cublas.h"

#include "kernels/abi/LibraryCalls.h"
#include "kernels/toolkit/Toolkit.h"

#include <cublasLt.h>

#include <algorithm>
#include <bit>
#include <cstddef>

#define LLMC_CUBLAS_ENTRIES(X)                                                                     \
  X(cublasLtCreate)                                                                                \
  X(cublasLtDestroy)                                                                               \
  X(cublasLtGetStatusName)                                                                         \
  X(cublasLtMatmulDescCreate)                                                                      \
  X(cublasLtMatmulDescDestroy)                                                                     \
  X(cublasLtMatmulDescSetAttribute)                                                                \
  X(cublasLtMatrixLayoutCreate)                                                                    \
  X(cublasLtMatrixLayoutDestroy)                                                                   \
  X(cublasLtMatmulPreferenceCreate)                                                                \
  X(cublasLtMatmulPreferenceDestroy)                                                               \
  X(cublasLtMatmulPreferenceSetAttribute)                                                          \
  X(cublasLtMatmulAlgoGetHeuristic)                                                                \
  X(cublasLtMatmulAlgoConfigGetAttribute)                                                          \
  X(cublasLtMatmul)

namespace llmc::cuda {
namespace {

/// What cuBLAS recommends for Hopper.
constexpr uint64_t kWorkspaceBytes = 32 << 20;

/// On sm_90 and sm_100, cuBLAS 12.6.3 to 13.4 can leave the last `K % 64` terms out of a split-K
/// matmul, and report success (NVIDIA's known issue 6580689).
bool maySplit(int64_t sizeK) { return sizeK % 64 == 0; }

constexpr size_t kDenseWords = offsetof(CublasMatmulArguments, inputLayout) / sizeof(uint64_t);
constexpr size_t kAllWords = sizeof(CublasMatmulArguments) / sizeof(uint64_t);

struct Library {
  LLMC_CUBLAS_ENTRIES(LLMC_DECLARE_ENTRY)

  Status check(cublasStatus_t status) const {
    if (status == CUBLAS_STATUS_SUCCESS)
      return {};
    return fail("cuBLASLt failed with {}", cublasLtGetStatusName(status));
  }
};

Result<Library> loadLibrary() {
  LLMC_ASSIGN(const SharedLibrary library, openCublas());
  Library entries;
  LLMC_CUBLAS_ENTRIES(LLMC_RESOLVE_ENTRY)
  return entries;
}

const Result<Library> &library() {
  static const Result<Library> loaded = loadLibrary();
  return loaded;
}

Result<cudaDataType> cudaTypeOf(int64_t type) {
  if (type == static_cast<int64_t>(DataType::F32))
    return CUDA_R_32F;
  if (type == static_cast<int64_t>(DataType::BF16))
    return CUDA_R_16BF;
  if (type == static_cast<int64_t>(DataType::F16))
    return CUDA_R_16F;
  return fail("type {} is no float type", type);
}

/// Column-major cuBLAS sees a row-major [rows, columns] matrix transposed.
Result<Owned<cublasLtMatrixLayout_t>> describeMatrix(const Library &api, int64_t type, int64_t rows,
                                                     int64_t columns,
                                                     const CublasMatrixArguments &stored) {
  LLMC_ASSIGN(const cudaDataType cudaType, cudaTypeOf(type));
  const int64_t height = stored.transposed ? rows : columns;
  const int64_t width = stored.transposed ? columns : rows;
  const int64_t stride = stored.stride ? stored.stride : height;
  cublasLtMatrixLayout_t layout = nullptr;
  LLMC_TRY(api.check(api.cublasLtMatrixLayoutCreate(&layout, cudaType, height, width, stride)));
  return Owned<cublasLtMatrixLayout_t>(layout, api.cublasLtMatrixLayoutDestroy);
}

/// In cuBLAS's terms, output^T = transpose(weight^T) * input^T. With neither stored transposed,
/// that is the "TN" form, its fastest.
Result<Owned<cublasLtMatmulDesc_t>> describeMatmul(const Library &api,
                                                   const CublasMatmulArguments &arguments) {
  cublasLtMatmulDesc_t matmul = nullptr;
  // Unlike its FAST variants, this compute type never rounds f32 inputs to TF32.
  LLMC_TRY(api.check(api.cublasLtMatmulDescCreate(&matmul, CUBLAS_COMPUTE_32F, CUDA_R_32F)));
  Owned<cublasLtMatmulDesc_t> owned(matmul, api.cublasLtMatmulDescDestroy);
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, bool transposes) {
    const int32_t operation = transposes ? CUBLAS_OP_T : CUBLAS_OP_N;
    return api.check(
        api.cublasLtMatmulDescSetAttribute(matmul, attribute, &operation, sizeof operation));
  };
  LLMC_TRY(set(CUBLASLT_MATMUL_DESC_TRANSA, arguments.weightLayout.transposed == 0));
  LLMC_TRY(set(CUBLASLT_MATMUL_DESC_TRANSB, arguments.inputLayout.transposed != 0));
  return owned;
}

uint32_t alignmentOf(uint64_t address) { return 1U << std::countr_zero(address | 256); }

Result<Owned<cublasLtMatmulPreference_t>> describeLimits(const Library &api,
                                                         const CublasMatmulArguments &arguments,
                                                         uint64_t workspaceBytes) {
  cublasLtMatmulPreference_t limits = nullptr;
  LLMC_TRY(api.check(api.cublasLtMatmulPreferenceCreate(&limits)));
  Owned<cublasLtMatmulPreference_t> owned(limits, api.cublasLtMatmulPreferenceDestroy);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    return api.check(
        api.cublasLtMatmulPreferenceSetAttribute(limits, attribute, &value, sizeof value));
  };
  LLMC_TRY(set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspaceBytes));
  // The other ways to split K round partial sums to the output's type.
  const uint32_t schemes = maySplit(arguments.sizeK) ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
                                                     : CUBLASLT_REDUCTION_SCHEME_NONE;
  LLMC_TRY(set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, schemes));
  LLMC_TRY(set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignmentOf(arguments.weight)));
  LLMC_TRY(set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignmentOf(arguments.input)));
  LLMC_TRY(set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
               alignmentOf(arguments.addend ? arguments.addend : arguments.output)));
  LLMC_TRY(set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignmentOf(arguments.output)));
  return owned;
}

/// The mask of reduction schemes should rule splits out, but a wrong sum is too much to risk on it.
bool isSound(const Library &api, const cublasLtMatmulAlgo_t &algorithm, int64_t sizeK) {
  int32_t splits = 0;
  size_t written = 0;
  return maySplit(sizeK) || (api.cublasLtMatmulAlgoConfigGetAttribute(
                                 &algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM, &splits,
                                 sizeof splits, &written) == CUBLAS_STATUS_SUCCESS &&
                             (splits == 0 || splits == 1));
}

struct Descriptors {
  cublasLtMatmulDesc_t matmul;
  cublasLtMatrixLayout_t weight, input, output;
};

Result<cublasLtMatmulAlgo_t> chooseAlgorithm(const Library &api, cublasLtHandle_t handle,
                                             const CublasMatmulArguments &arguments,
                                             const Descriptors &described) {
  cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
  // With a workspace, CUDA 13.3 may refuse a matmul of one row or one column.
  for (const uint64_t workspaceBytes : {kWorkspaceBytes, uint64_t{0}}) {
    LLMC_ASSIGN(const auto limits, describeLimits(api, arguments, workspaceBytes));
    std::array<cublasLtMatmulHeuristicResult_t, 4> ranked{};
    int found = 0;
    status = api.cublasLtMatmulAlgoGetHeuristic(
        handle, described.matmul, described.weight, described.input, described.output,
        described.output, limits.get(), maySplit(arguments.sizeK) ? 1 : ranked.size(),
        ranked.data(), &found);
    for (int index = 0; status == CUBLAS_STATUS_SUCCESS && index < found; ++index)
      if (isSound(api, ranked[index].algo, arguments.sizeK))
        return ranked[index].algo;
  }
  LLMC_TRY(api.check(status));
  return fail("cuBLASLt has no algorithm for it");
}

Status multiply(const Library &api, cublasLtHandle_t handle, const CublasMatmulArguments &arguments,
                void *workspace, CUstream stream) {
  LLMC_ASSIGN(const auto matmul, describeMatmul(api, arguments));
  LLMC_ASSIGN(const auto weight, describeMatrix(api, arguments.inputType, arguments.columns,
                                                arguments.sizeK, arguments.weightLayout));
  LLMC_ASSIGN(const auto input, describeMatrix(api, arguments.inputType, arguments.rows,
                                               arguments.sizeK, arguments.inputLayout));
  LLMC_ASSIGN(const auto output, describeMatrix(api, arguments.outputType, arguments.rows,
                                                arguments.columns, arguments.outputLayout));
  LLMC_ASSIGN(const cublasLtMatmulAlgo_t algorithm,
              chooseAlgorithm(api, handle, arguments,
                              {matmul.get(), weight.get(), input.get(), output.get()}));

  const auto pointer = [](uint64_t address) { return reinterpret_cast<void *>(address); };
  const float alpha = 1;
  const float beta = arguments.addend ? 1 : 0;
  return api.check(api.cublasLtMatmul(
      handle, matmul.get(), &alpha, pointer(arguments.weight), weight.get(),
      pointer(arguments.input), input.get(), &beta,
      pointer(arguments.addend ? arguments.addend : arguments.output), output.get(),
      pointer(arguments.output), output.get(), &algorithm, workspace, kWorkspaceBytes, stream));
}

/// The command's arguments, with the offsets and what is skipped worked in.
CublasMatmulArguments resolveWords(const BoundCommand &command) {
  std::array<uint64_t, kAllWords> given{};
  std::ranges::copy(command.arguments, given.begin());
  auto arguments = std::bit_cast<CublasMatmulArguments>(given);
  const uint64_t inputBytes = byteSize(static_cast<DataType>(arguments.inputType));
  const uint64_t outputBytes = byteSize(static_cast<DataType>(arguments.outputType));
  arguments.input += arguments.inputLayout.offset * inputBytes;
  arguments.weight += arguments.weightLayout.offset * inputBytes;
  arguments.output += arguments.outputLayout.offset * outputBytes;
  if (arguments.addend)
    arguments.addend += arguments.outputLayout.offset * outputBytes;
  arguments.rows -=
      std::clamp<int64_t>(arguments.skippedRows, 0, std::max<int64_t>(arguments.rows, 0));
  arguments.sizeK -=
      std::clamp<int64_t>(arguments.skippedK, 0, std::max<int64_t>(arguments.sizeK, 0));
  return arguments;
}

} // namespace

Result<SharedLibrary> openCublas() {
  if (driverPredatesCuda13())
    return SharedLibrary::open({"libcublasLt.so.12"})
        .within("this NVIDIA driver needs the cuBLASLt of CUDA 12, which was not found");
  return SharedLibrary::open({"libcublasLt.so.13", "libcublasLt.so.12"})
      .within("cuBLASLt, a part of the CUDA Toolkit, was not found");
}

Status Cublas::ready(const Launch &launch, int32_t stream) {
  if (launch.name != kCublasMatmul)
    return fail("the CUDA device has no library call {}", launch.name);
  LLMC_TRY(library().status());
  if (!workspaces_[stream]) {
    LLMC_ASSIGN(workspaces_[stream], gpu_.allocate(kWorkspaceBytes));
  }
  if (!handle_) {
    const ContextScope scope = gpu_.api();
    cublasLtHandle_t handle = nullptr;
    LLMC_TRY(library()->check(library()->cublasLtCreate(&handle)));
    handle_ = Owned<cublasLtHandle_t>(handle, [this](cublasLtHandle_t owned) {
      const ContextScope ending = gpu_.api();
      library()->cublasLtDestroy(owned);
    });
  }
  return {};
}

Result<bool> Cublas::hasWork(const BoundCommand &command) {
  if (command.arguments.size() != kDenseWords && command.arguments.size() != kAllWords)
    return fail("{} takes {} or {} arguments, not {}", kCublasMatmul, kDenseWords, kAllWords,
                command.arguments.size());
  const CublasMatmulArguments arguments = resolveWords(command);
  return arguments.rows != 0 && arguments.sizeK != 0;
}

Status Cublas::launch(const BoundCommand &command, CUstream stream) const {
  const CublasMatmulArguments arguments = resolveWords(command);
  const ContextScope scope = gpu_.api();
  return multiply(*library(), handle_.get(), arguments, workspaces_.at(command.stream).get(),
                  stream)
      .within(fmt::format("multiplying {} x {} by {} x {}", arguments.rows, arguments.sizeK,
                          arguments.sizeK, arguments.columns));
}

} // namespace llmc::cuda
