#include "runtime/artifact/Envelope.h"

#include <xxhash.h>

#include <bit>
#include <cstring>

namespace llmc {
namespace {

static_assert(std::endian::native == std::endian::little);

/// The high bit and the line ends show a file that was copied as text.
constexpr std::string_view kMagic = "\x89LLMC\r\n\n";
constexpr size_t kVersionOffset = 8;
constexpr size_t kSizeOffset = 12;

template <typename Number>
void append(std::string &file, Number number) {
  file.append(reinterpret_cast<const char *>(&number), sizeof number);
}

template <typename Number>
Number numberAt(std::string_view file, size_t offset) {
  Number number;
  std::memcpy(&number, file.data() + offset, sizeof number);
  return number;
}

Status checkMagic(std::string_view file) {
  if (file.empty())
    return fail("the file is empty");
  if (file.starts_with(kMagic) || kMagic.starts_with(file))
    return {};
  if (file.starts_with("version https://git-lfs"))
    return fail("this is a Git LFS pointer, not the artifact; run `git lfs pull` in its folder");
  return fail("this is not an llmc artifact; `llmc compile` makes one from a model");
}

} // namespace

std::string sealEnvelope(const Payload &payload) {
  std::string file(kMagic);
  append<uint32_t>(file, payload.version);
  append<uint32_t>(file, kEnvelopeHeaderBytes + payload.bytes.size() + kEnvelopeChecksumBytes);
  file += payload.bytes;
  append<uint64_t>(file, XXH3_64bits(file.data(), file.size()));
  return file;
}

Result<Payload> openEnvelope(std::string_view file) {
  LLMC_TRY(checkMagic(file));
  if (file.size() < kEnvelopeHeaderBytes + kEnvelopeChecksumBytes)
    return fail("the artifact is cut off at {} bytes; copy or compile it again", file.size());
  // The version comes first, since a later one may lay out the rest differently.
  const auto version = numberAt<uint32_t>(file, kVersionOffset);
  if (version > kArtifactFormatVersion)
    return fail("the artifact has format version {}, newer than the {} that llmc {} reads; upgrade "
                "llmc or compile the model again",
                version, kArtifactFormatVersion, LLMC_VERSION);
  const auto size = numberAt<uint32_t>(file, kSizeOffset);
  if (file.size() < size)
    return fail("the artifact is cut off at {} of {} bytes; copy or compile it again", file.size(),
                size);
  const size_t checked = file.size() - kEnvelopeChecksumBytes;
  if (numberAt<uint64_t>(file, checked) != XXH3_64bits(file.data(), checked))
    return fail("the artifact is damaged: its checksum does not match; copy or compile it again");
  return Payload{version, file.substr(kEnvelopeHeaderBytes, checked - kEnvelopeHeaderBytes)};
}

} // namespace llmc
