#include "runtime/artifact/Artifact.h"
#include "runtime/artifact/Envelope.h"
#include "test/fuzz/Fuzz.h"

namespace llmc::test {

namespace {

/// With a true checksum around it, the input reaches the verifier and the checks behind it.
void fuzzPayload(const Payload &input) {
  const Result<Artifact> artifact = parseArtifact(sealEnvelope(input));
  if (!accepted(artifact.status()))
    return;
  const std::string written = serializeArtifact(*artifact);
  const Result<Artifact> reread = parseArtifact(written);
  require(reread.ok() && serializeArtifact(*reread) == written,
          "an artifact survives a round trip");
}

} // namespace

void fuzz(std::string_view input) {
  accepted(parseArtifact(input).status());
  for (uint32_t version = 1; version <= kArtifactFormatVersion; ++version)
    fuzzPayload({version, input});
}

} // namespace llmc::test
