#include "compiler/Pipeline/ModelFile.h"
#include "tools/llmc/commands/Commands.h"
#include "tools/llmc/commands/OutputFile.h"
#include "tools/llmc/commands/Session.h"

namespace llmc {

Status ImportCommand::run() const {
  LLMC_TRY(checkOutput(output, source));
  Session session;
  auto module = session.load(source, configOnly);
  LLMC_TRY(session.explain(module.status()));
  return writeOutput(output, printModel(**module, fileOf(output)));
}

} // namespace llmc
