#include "runtime/checkpoint/schemes/ModulePatterns.h"

#include "models/Quantization.h"
#include "models/TensorNames.h"

#include <algorithm>

namespace llmc {
namespace {

constexpr size_t kNone = std::string_view::npos;
/// Far past any model's. Runs of a name's parts grow with the square of its length.
constexpr size_t kLongestName = 256;

} // namespace

ModulePatterns::ModulePatterns(const std::vector<std::string> &patterns) {
  for (size_t index = 0; index < patterns.size(); ++index) {
    const std::string &text = patterns[index];
    if (!text.starts_with(models::kExpressionPrefix))
      names_.try_emplace(models::unifiedName(text), index);
    else if (Result<tokenizer::Pattern> pattern = tokenizer::Pattern::regex(
                 fmt::format("\\A(?:{})", text.substr(models::kExpressionPrefix.size())));
             pattern.ok())
      expressions_.emplace_back(*std::move(pattern), index);
  }
}

std::optional<size_t> ModulePatterns::find(std::string_view module) const {
  if (module.size() > kLongestName)
    return std::nullopt;
  const std::string unified = models::unifiedName(module);
  const size_t first =
      std::min(findSpelled(module), unified == module ? kNone : findSpelled(unified));
  return first == kNone ? std::nullopt : std::optional(first);
}

size_t ModulePatterns::findSpelled(std::string_view module) const {
  size_t first = kNone;
  for (size_t begin = 0; !names_.empty() && begin < module.size(); ++begin) {
    if (begin > 0 && module[begin - 1] != '.')
      continue;
    for (size_t end = begin; end < module.size();) {
      end = std::min(module.find('.', end + 1), module.size());
      if (const auto name = names_.find(module.substr(begin, end - begin)); name != names_.end())
        first = std::min(first, name->second);
    }
  }
  for (const auto &[pattern, index] : expressions_) {
    if (index > first)
      break;
    if (const auto segments = pattern.segment(module);
        segments.ok() && std::ranges::any_of(*segments, &tokenizer::Segment::matches))
      return index;
  }
  return first;
}

} // namespace llmc
