// One GGUF file, or one split set, of a repository on the hub.
#pragma once

#include "compiler/Import/Source/HubClient.h"

namespace llmc {

/// Whether the repository offers GGUF files of a language model.
bool hasGguf(const HubListing &listing);

/// Returns the first file. No weights are downloaded until every header has been accepted.
Result<std::filesystem::path> downloadGguf(HubClient &client, const HubCache &cache,
                                           const HubListing &listing, std::string_view tag);

/// The first file, if `snapshot` has the whole model.
std::optional<std::filesystem::path> findCachedGguf(const std::filesystem::path &snapshot,
                                                    std::string_view tag);

} // namespace llmc
