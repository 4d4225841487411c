#include "compiler/Import/Source/Hub.h"

#include "compiler/Import/Source/HubGguf.h"
#include "models/ReadConfig.h"
#include "models/TensorNames.h"
#include "runtime/base/Json.h"
#include "runtime/checkpoint/Checkpoint.h"
#include "runtime/checkpoint/CompanionFiles.h"

#include <algorithm>

namespace llmc {
namespace fs = std::filesystem;
namespace {

constexpr char kIndex[] = "model.safetensors.index.json";
constexpr std::string_view kTextFiles[] = {
    "generation_config.json",  "tokenizer.json",      "tokenizer_config.json", "added_tokens.json",
    "special_tokens_map.json", "chat_template.jinja", "chat_template.json"};

bool isTextFile(const fs::path &name) {
  return std::ranges::count(kTextFiles, std::string_view(name.native())) > 0 ||
         (name.parent_path() == "additional_chat_templates" && name.extension() == ".jinja");
}

bool isHubName(std::string_view name) {
  constexpr size_t kLongest = 96;
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) || c == '_' || c == '-' || c == '.';
  };
  return !name.empty() && name.size() <= kLongest && std::ranges::all_of(name, allowed) &&
         !name.starts_with('.') && name.find("--") == std::string_view::npos;
}

/// Refuses a repository of another kind from its list of files, before anything is downloaded.
Status checkFormat(const HubListing &listing, bool needWeights) {
  const auto has = [&](std::string_view ending) {
    return std::ranges::any_of(listing.files,
                               [&](const std::string &name) { return name.ends_with(ending); });
  };
  const bool hasWeights = listing.files.contains(kIndex) || listing.files.contains(kWeightsFile);
  if (listing.files.contains(kConfigFile) && (hasWeights || !needWeights))
    return {};
  if (has("adapter_config.json"))
    return fail("it holds a PEFT adapter, not a whole model; name its base model");
  if (!listing.files.contains(kConfigFile))
    return fail("it has no {}", kConfigFile);
  if (has(".bin") || has(".pth") || has(".pt"))
    return fail("it has no safetensors weights, only PyTorch pickles (.bin); load the model with "
                "transformers, write it out with save_pretrained, and name that folder");
  return fail("it has no {} or {}", kWeightsFile, kIndex);
}

Result<std::set<std::string>> shardsNamedBy(const fs::path &path, const HubListing &listing) {
  LLMC_ASSIGN(const Json index, readJsonFile(path));
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object())
    return fail("{} has no \"weight_map\"", kIndex);
  std::set<std::string> shards;
  for (const auto &[tensor, shard] : map->items()) {
    if (!shard.is_string() || !listing.files.contains(shard.get<std::string>()))
      return fail("{} names {}, which is no file of the repository", kIndex, shard.dump());
    if (!models::isBesideTextModel(tensor))
      shards.insert(shard.get<std::string>());
  }
  return shards;
}

Status download(HubClient &client, const HubCache &cache, const HubListing &listing,
                bool needWeights) {
  const fs::path folder = cache.snapshot(listing.commit);
  const auto fetch = [&](const std::string &file) {
    return client.fetch(cache, listing.commit, file);
  };
  LLMC_TRY(checkFormat(listing, needWeights));
  LLMC_TRY(fetch(kConfigFile));
  // A model that would be refused is not worth its gigabytes.
  LLMC_TRY(models::readConfig(folder / kConfigFile).status());
  if (!needWeights)
    return {};

  for (const std::string &file : listing.files)
    if (isTextFile(file))
      LLMC_TRY(fetch(file));
  if (listing.files.contains(kWeightsFile)) // Shards beside it are left from an earlier save.
    return fetch(kWeightsFile);
  LLMC_TRY(fetch(kIndex));
  LLMC_ASSIGN(const std::set<std::string> shards, shardsNamedBy(folder / kIndex, listing));
  for (const std::string &shard : shards)
    LLMC_TRY(fetch(shard));
  return {};
}

/// Without a tag, a repository's GGUF files count only if it has nothing else to offer.
Result<fs::path> downloadModel(HubClient &client, const HubCache &cache, const HubListing &listing,
                               const HubId &id, bool needWeights) {
  if (!id.tag.empty() || (!checkFormat(listing, /*needWeights=*/true).ok() && hasGguf(listing)))
    return downloadGguf(client, cache, listing, id.tag);
  LLMC_TRY(download(client, cache, listing, needWeights));
  return cache.snapshot(listing.commit);
}

std::optional<fs::path> findWholeCopy(const HubCache &cache, const HubId &id, bool needWeights) {
  const std::optional<std::string> commit = cache.commitOf(id.revision);
  if (!commit)
    return std::nullopt;
  fs::path folder = cache.snapshot(*commit);
  std::error_code ignored;
  if (!id.tag.empty() || !fs::exists(folder / kConfigFile, ignored) ||
      (needWeights && !Checkpoint::open(folder).ok()))
    return findCachedGguf(folder, id.tag);
  return folder;
}

} // namespace

std::optional<HubId> HubId::parse(std::string_view text) {
  const size_t at = text.find('@');
  const std::string_view named = text.substr(0, at), repository = named.substr(0, named.find(':'));
  const std::string_view tag = named.substr(std::min(repository.size() + 1, named.size()));
  const std::string_view revision = at == std::string_view::npos ? "main" : text.substr(at + 1);
  const size_t slash = repository.find('/');
  if (slash == std::string_view::npos || !isHubName(repository.substr(0, slash)) ||
      !isHubName(repository.substr(slash + 1)) || !staysInside(revision) ||
      (named != repository && !staysInside(tag)))
    return std::nullopt;
  return HubId{std::string(repository), std::string(revision), std::string(tag)};
}

Result<fs::path> fetchFromHub(const HubId &id, const ImportOptions &options) {
  LLMC_ASSIGN(const HubSettings settings, HubSettings::fromEnvironment());
  const HubCache cache(settings.cache, id.repository);
  const bool needWeights = !options.configOnly;
  const std::optional<fs::path> copy = findWholeCopy(cache, id, needWeights);
  if (settings.offline && !copy)
    return fail("HF_HUB_OFFLINE is set, and {} has no whole copy", settings.cache.string());
  if (settings.offline)
    return *copy;

  HubClient client(settings, id.repository, options);
  client.setRetrying(!copy);
  const Result<HubListing> listing = client.list(id.revision);
  // If a file of the copy's own commit has to be fetched, the copy is not whole after all.
  const bool hasFallback =
      copy && (!listing.ok() || cache.commitOf(id.revision) != listing->commit);
  client.setRetrying(!hasFallback);
  Result<fs::path> fetched =
      listing.ok() ? downloadModel(client, cache, *listing, id, needWeights) : listing.status();
  if (!fetched.ok()) {
    if (!hasFallback || !client.wasUnavailable())
      return fetched;
    if (options.warn)
      options.warn(
          fmt::format("using the cached {}: {}", id.repository, fetched.status().message()));
    return *copy;
  }
  // Last, and never from a whole copy to a config alone: what worked offline goes on working.
  if (needWeights || !cache.commitOf(id.revision))
    LLMC_TRY(cache.setCommit(id.revision, listing->commit));
  return fetched;
}

} // namespace llmc
