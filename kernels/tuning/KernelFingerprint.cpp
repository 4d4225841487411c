#include "kernels/tuning/ProblemText.h"

#include "kernels/tuning/KernelFingerprints.inc"

namespace llmc {

std::string_view kernelFingerprint() { return kFingerprint; }

} // namespace llmc
