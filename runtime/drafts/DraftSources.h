// The two sources of drafts.
#pragma once

#include "runtime/engine/Drafter.h"

namespace llmc {

/// Drafts what followed the last time that a request's text ended as it does now.
std::unique_ptr<DraftSource> makeNgramSource();

/// Drafts with a smaller model, on one rank, whose tokens mean what the served model's do.
Result<std::unique_ptr<DraftSource>> makeModelSource(std::unique_ptr<Executor> model);

} // namespace llmc
