// Writes the artifact fuzzer's seeds at build time, so that they follow the format as it changes.
#include "runtime/artifact/Envelope.h"
#include "runtime/base/Files.h"
#include "test/support/SampleArtifact.h"

int main() {
  const std::string file = llmc::serializeArtifact(llmc::test::sampleArtifact(1));
  const bool written = llmc::writeFileAtomically("whole", file).ok() &&
                       llmc::writeFileAtomically("payload", *llmc::openEnvelope(file)).ok();
  return written ? 0 : 1;
}
