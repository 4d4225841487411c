#include "kernels/tuning/ProblemText.h"

#include "kernels/tuning/KernelFingerprints.inc"

namespace llmc {

std::string_view kernelFingerprint(bool cuda) { return cuda ? kCudaFingerprint : kCpuFingerprint; }

} // namespace llmc
