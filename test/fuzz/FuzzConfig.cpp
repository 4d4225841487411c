#include "models/ReadConfig.h"
#include "test/fuzz/Fuzz.h"

namespace llmc::test {

void fuzz(std::string_view input) {
  const Result<models::ParsedConfig> config = models::parseConfig(input);
  if (accepted(config.status()))
    require(models::countParameters(models::graphOf(config->decoder)) > 0,
            "an accepted model has parameters");
}

} // namespace llmc::test
