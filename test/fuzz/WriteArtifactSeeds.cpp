// Writes the artifact fuzzer's seeds at build time, so that they follow the format as it changes.
// Its argument is an artifact of an earlier format.
#include "runtime/artifact/Envelope.h"
#include "runtime/base/Files.h"
#include "test/support/SampleArtifact.h"

int main(int /*count*/, char **arguments) {
  using namespace llmc;
  const std::string file = serializeArtifact(test::sampleArtifact(1));
  const Result<std::string> earlier = readFile(arguments[1], 1 << 20);
  const bool written = earlier.ok() && writeFileAtomically("whole", file).ok() &&
                       writeFileAtomically("payload", openEnvelope(file)->bytes).ok() &&
                       writeFileAtomically("earlier", openEnvelope(*earlier)->bytes).ok();
  return written ? 0 : 1;
}
