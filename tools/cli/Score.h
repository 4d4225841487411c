// `llmc score`: the log-probabilities and perplexity of each request's prompt.
#pragma once

#include "tools/cli/Loading.h"
#include "tools/cli/RequestInput.h"

namespace llmc {

struct ScoreOptions {
  ModelOptions model;
  InputOptions input;
};

Status score(const ScoreOptions &options);

} // namespace llmc
