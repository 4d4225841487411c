#include "runtime/checkpoint/schemes/Schemes.h"

#include "runtime/base/Json.h"
#include "runtime/checkpoint/schemes/PackedMatrix.h"

#include <algorithm>

namespace llmc {
namespace {

/// Embeddings and routers, which a scheme for all linear layers leaves as they are.
constexpr std::string_view kNotLinear[] = {
    ".embed_tokens", ".embed_tokens_per_layer", ".wte", ".wpe", ".gate", ".router",
    ".router.proj",  ".shared_expert_gate"};

/// The importer has already refused a config that cannot be read.
models::Quantization schemeOf(std::string_view text) {
  const Result<Json> config = parseJson(text);
  Result<models::Quantization> scheme = models::readQuantization(config.ok() ? *config : Json());
  return scheme.ok() ? *std::move(scheme) : models::Quantization();
}

} // namespace

ExpectedEncodings::ExpectedEncodings(std::string_view config)
    : scheme_(schemeOf(config)), skipped_(scheme_.skipped), targets_(scheme_.targets) {}

std::optional<Encoding> ExpectedEncodings::of(std::string_view tensor, int64_t columns) const {
  const std::string_view module = moduleOf(tensor);
  if (scheme_.method == models::Quantization::Method::None || columns % kBlockCodes != 0 ||
      skipped_.find(module))
    return std::nullopt;
  if (const std::optional<size_t> target = targets_.find(module))
    return encodingFor(scheme_.packings[*target], scheme_.scaleType, columns);
  if (!scheme_.linear ||
      std::ranges::any_of(kNotLinear, [&](std::string_view end) { return module.ends_with(end); }))
    return std::nullopt;
  return encodingFor(*scheme_.linear, scheme_.scaleType, columns);
}

} // namespace llmc
