// `llmc run`: generates an answer to each request.
#pragma once

#include "tools/cli/Loading.h"
#include "tools/cli/RequestInput.h"

namespace llmc {

struct RunOptions {
  ModelOptions model;
  InputOptions input;
  SettingFlags settings;
};

Status run(const RunOptions &options);

/// For an answer that ended by its length.
std::string explainCut(const Completion &answer, const Artifact &artifact);

} // namespace llmc
