// Loads the model that drafts for another.
#pragma once

#include "runtime/executor/Executor.h"

namespace llmc {

/// Refuses, before any weight is read, one that cannot draft for the artifact at `served`, which
/// `options` are for. Null on every rank of its mesh but the first.
Result<std::unique_ptr<Executor>> loadDraftModel(const std::filesystem::path &draft,
                                                 const std::filesystem::path &served,
                                                 const LoadOptions &options);

} // namespace llmc
