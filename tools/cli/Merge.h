// `llmc merge`: writes a base model and a LoRA adapter as one checkpoint.
#pragma once

#include "kernels/abi/DataType.h"
#include "runtime/base/Status.h"

namespace llmc {

struct MergeOptions {
  std::string base; ///< A checkpoint, or an artifact that remembers one.
  std::string adapter, output;
  std::optional<DataType> type;
  bool overwrite = false;
};

Status merge(const MergeOptions &options);

} // namespace llmc
