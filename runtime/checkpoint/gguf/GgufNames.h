// Which GGUF files of a folder or a repository make one model.
#pragma once

#include "runtime/base/Status.h"

#include <vector>

namespace llmc {

/// All of the split set that has "NAME-00002-of-00003.gguf", in order. Any other name stands alone.
std::vector<std::string> ggufPartsOf(const std::string &name);

/// Without the ending, and the number of a part.
std::string ggufStemOf(const std::string &name);

/// The first file of each model. Image encoders, draft heads and importance matrices are no models.
std::vector<std::string> ggufModelsAmong(const std::vector<std::string> &names);

/// The one of `models` that is called `tag`, or whose name ends in it, as in "NAME-Q4_K_M.gguf".
/// Case does not count. An empty tag fits any.
Result<std::string> chooseGguf(const std::vector<std::string> &models, std::string_view tag);

} // namespace llmc
