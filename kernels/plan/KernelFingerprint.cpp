#include "kernels/plan/ProblemText.h"

#include "kernels/plan/KernelFingerprints.inc"

namespace llmc {

std::string_view kernelFingerprint(bool cuda) { return cuda ? kCudaFingerprint : kCpuFingerprint; }

} // namespace llmc
