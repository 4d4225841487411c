// Keeps machine code on disk, by a hash of all that it was made from.
#pragma once

#include "runtime/artifact/Artifact.h"

#include <functional>

namespace llmc {

/// The cache is $LLMC_CACHE, or else llmc/ in the user's cache folder. An entry that is damaged or
/// cannot be written only costs the compile. Thread-safe.
Result<CodeModule> compileCached(std::initializer_list<std::string_view> inputs,
                                 const std::function<Result<CodeModule>()> &compile);

} // namespace llmc
