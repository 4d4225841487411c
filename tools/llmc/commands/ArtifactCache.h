// Keeps the artifacts that commands compile on the way, in models/ of the cache folder.
#pragma once

#include "runtime/base/Status.h"

#include <filesystem>
#include <functional>

namespace llmc {

/// The path of the artifact that this program makes of `inputs`. If the cache lacks it, `compile`
/// gives its bytes. Without a cache that can be written, the path lasts as long as this process.
Result<std::string> findOrCompile(const std::vector<std::string> &inputs,
                                  const std::function<Result<std::string>()> &compile);

} // namespace llmc
