// What each stage promises the next, beyond the rules of single ops.
#pragma once

#include "compiler/Pipeline/Pipeline.h"

namespace llmc {

/// `-llmc-verify-stage=stage=NAME`. It checks only what that stage itself establishes, so that a
/// test may run stages on IR that has skipped others.
std::unique_ptr<mlir::Pass> createVerifyStage(Stage stage);

} // namespace llmc
