// The names under which measured choices are kept: a problem's, and that of the kernels' sources.
#pragma once

#include "kernels/problems/KernelLibrary.h"

#include <variant>

namespace llmc {

/// The problems that have a Tuning.
using OpenProblem = std::variant<MatmulProblem, GroupedMatmulProblem, AttentionProblem>;

/// Such as "product columns=576 depth=1536 ...": all that bears on speed but the limits on rows.
std::string textOf(OpenProblem problem);

/// Nothing unless textOf() could have given `text` for a problem that `library` can plan. The
/// result has one row, and an epilogue whose code is yet to be written.
std::optional<OpenProblem> parseProblem(std::string_view text, const KernelLibrary &library);

/// Changes with the source of any of CUDA's kernels or planners.
std::string_view kernelFingerprint();

} // namespace llmc
