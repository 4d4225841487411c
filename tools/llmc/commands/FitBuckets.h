// Fits context buckets to a file of requests.
#pragma once

#include "compiler/Pipeline/Pipeline.h"

#include <filesystem>

namespace llmc {

struct ExpectedWorkload {
  std::string requests;             ///< JSON Lines, as `llmc run` takes them.
  std::filesystem::path checkpoint; ///< For its tokenizer and generation defaults; may be empty.
  int64_t vocabulary = 0;
  int64_t maxBuckets = 1;
  std::string templateFile; ///< Replaces the checkpoint's chat template; may be empty.
};

/// Sets `options.contextBuckets`, and reports the padding before and after on stderr.
Status fitBuckets(const ExpectedWorkload &workload, CompileOptions &options);

} // namespace llmc
