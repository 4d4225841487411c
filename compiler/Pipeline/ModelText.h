// What a model's text must meet before MLIR's parser sees it. That parser trusts its input: it
// recurses without bound, and knows many dialects that no model needs.
#pragma once

#include "runtime/base/Status.h"

#include "mlir/IR/MLIRContext.h"

namespace llmc {

/// Takes time linear in the text. `name` is the file's, for errors.
Status checkModelText(mlir::MLIRContext &context, llvm::StringRef text, const std::string &name);

} // namespace llmc
