// What surrounds the FlatBuffer in an artifact file. All numbers are little-endian.
//
//   0    magic, 8 bytes
//   8    format version, u32
//   12   size of the whole file, u32
//   16   the FlatBuffer
//   -8   XXH3-64 of every byte before it, u64
#pragma once

#include "runtime/artifact/Artifact.h"

namespace llmc {

inline constexpr size_t kEnvelopeHeaderBytes = 16;
inline constexpr size_t kEnvelopeChecksumBytes = 8;

struct Payload {
  uint32_t version = kArtifactFormatVersion;
  std::string_view bytes;
};

std::string sealEnvelope(const Payload &payload);

/// Returns the payload, or says whether the file is foreign, newer, cut off or damaged.
Result<Payload> openEnvelope(std::string_view file);

} // namespace llmc
