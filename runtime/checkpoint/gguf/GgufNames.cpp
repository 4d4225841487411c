#include "runtime/checkpoint/gguf/GgufNames.h"

#include <algorithm>
#include <array>
#include <charconv>

namespace llmc {
namespace {

constexpr std::string_view kEnding = ".gguf", kSplitEnding = "-00000-of-00000.gguf";

/// 0 unless it is the name of a part.
int partCountIn(std::string_view name) {
  if (name.size() < kSplitEnding.size())
    return 0;
  name.remove_prefix(name.size() - kSplitEnding.size());
  const auto fits = [](char got, char wanted) {
    return wanted == '0' ? got >= '0' && got <= '9' : got == wanted;
  };
  int count = 0;
  if (std::ranges::equal(name, kSplitEnding, fits))
    std::from_chars(&name[10], &name[15], count);
  return count;
}

std::string partOf(const std::string &name, int index) {
  return fmt::format("{}-{:05}-of-{:05}.gguf", ggufStemOf(name), index + 1, partCountIn(name));
}

std::string lowered(std::string_view text) {
  std::string result(text);
  for (char &letter : result)
    if (letter >= 'A' && letter <= 'Z')
      letter += 'a' - 'A';
  return result;
}

std::string listOf(const std::vector<std::string> &names) {
  constexpr size_t kMostShown = 32;
  std::string text;
  for (size_t index = 0; index < std::min(names.size(), kMostShown); ++index)
    text += (index > 0 ? ", " : "") + names[index];
  return names.size() > kMostShown ? text + " and more" : text;
}

} // namespace

std::string ggufStemOf(const std::string &name) {
  if (!name.ends_with(kEnding))
    return name;
  return name.substr(0, name.size() - (partCountIn(name) > 0 ? kSplitEnding : kEnding).size());
}

std::vector<std::string> ggufPartsOf(const std::string &name) {
  std::vector<std::string> parts(std::max(partCountIn(name), 1), name);
  for (int index = 0; index < partCountIn(name); ++index)
    parts[index] = partOf(name, index);
  return parts;
}

std::vector<std::string> ggufModelsAmong(const std::vector<std::string> &names) {
  std::vector<std::string> models;
  for (const std::string &name : names) {
    const std::string file = lowered(name.substr(name.rfind('/') + 1));
    const auto startsFile = [&](const char *start) { return file.starts_with(start); };
    if (name.ends_with(kEnding) && file.find("mmproj") == std::string::npos &&
        std::ranges::none_of(std::array{"imatrix", "mtp-", "dflash-", "eagle3-", "dspark-"},
                             startsFile) &&
        !file.ends_with("imatrix.gguf"))
      models.push_back(partCountIn(name) > 0 ? partOf(name, 0) : name);
  }
  std::ranges::sort(models);
  models.erase(std::unique(models.begin(), models.end()), models.end());
  return models;
}

Result<std::string> chooseGguf(const std::vector<std::string> &models, std::string_view tag) {
  const std::string wanted = lowered(tag);
  std::vector<std::string> found;
  for (const std::string &model : models) {
    if (lowered(model) == wanted)
      return model;
    const std::string stem = "/" + lowered(ggufStemOf(model));
    const auto endsAfter = [&](char separator) { return stem.ends_with(separator + wanted); };
    if (tag.empty() || std::ranges::any_of(std::string_view("/-._"), endsAfter))
      found.push_back(model);
  }
  if (found.size() == 1)
    return found.front();
  if (models.empty())
    return fail("it has no GGUF file of a language model");
  if (found.empty())
    return fail("none of its GGUF files has the tag {}: {}", tag, listOf(models));
  return fail("it has several GGUF files, so name one: {}", listOf(found));
}

} // namespace llmc
