#include "compiler/Import/Source/HubGguf.h"

#include "models/gguf/GgufConfig.h"
#include "runtime/checkpoint/gguf/GgufHeader.h"
#include "runtime/checkpoint/gguf/GgufModel.h"
#include "runtime/checkpoint/gguf/GgufNames.h"

namespace llmc {
namespace fs = std::filesystem;
namespace {

std::vector<std::string> modelsIn(const HubListing &listing) {
  return ggufModelsAmong({listing.files.begin(), listing.files.end()});
}

Status checkHeader(HubClient &client, const std::string &commit, const std::string &name,
                   bool isFirst) {
  LLMC_ASSIGN(const HubClient::RemoteFile file, client.describe(commit, name));
  const auto read = [&](int64_t offset, int64_t count, void *destination) {
    return client.readRange(file, offset, count, destination);
  };
  LLMC_ASSIGN(const GgufHeader header, readGgufHeader(file.bytes, read));
  return isFirst ? models::checkGgufFamily(header.metadata) : Status();
}

} // namespace

bool hasGguf(const HubListing &listing) { return !modelsIn(listing).empty(); }

Result<fs::path> downloadGguf(HubClient &client, const HubCache &cache, const HubListing &listing,
                              std::string_view tag) {
  LLMC_ASSIGN(const std::string first, chooseGguf(modelsIn(listing), tag));
  const fs::path folder = cache.snapshot(listing.commit);
  const std::vector<std::string> parts = ggufPartsOf(first);
  for (const std::string &part : parts) {
    if (!listing.files.contains(part))
      return fail("it lacks {}, a part of that model", part);
    if (std::error_code ignored; !fs::exists(folder / part, ignored))
      LLMC_TRY(checkHeader(client, listing.commit, part, part == first).within(part));
  }
  for (const std::string &part : parts)
    LLMC_TRY(client.fetch(cache, listing.commit, part));
  return folder / first;
}

std::optional<fs::path> findCachedGguf(const fs::path &snapshot, std::string_view tag) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(snapshot, error), end; !error && entry != end;
       entry.increment(error))
    names.push_back(entry->path().lexically_relative(snapshot));
  const Result<std::string> first = chooseGguf(ggufModelsAmong(names), tag);
  if (!first.ok() || !openGgufModel(snapshot / *first).ok())
    return std::nullopt;
  return snapshot / *first;
}

} // namespace llmc
