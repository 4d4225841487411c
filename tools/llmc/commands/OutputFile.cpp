#include "tools/llmc/commands/OutputFile.h"

#include "runtime/base/Files.h"
#include "tools/cli/terminal/Output.h"

namespace llmc {

Status checkOutput(const std::string &output, const std::string &input) {
  std::error_code ignored;
  if (std::filesystem::equivalent(fileOf(output), input, ignored))
    return fail("the output {} is the input; choose another name", output);
  const std::filesystem::path extension = std::filesystem::path(output).extension();
  if (std::filesystem::exists(output, ignored) &&
      (extension == ".safetensors" || extension == ".json"))
    return fail("the output {} looks like part of a checkpoint; choose another name", output);
  return {};
}

Status writeOutput(const std::string &output, std::string_view contents) {
  if (!fileOf(output).empty())
    return writeFileAtomically(output, contents);
  printVerbatim(contents);
  return {};
}

} // namespace llmc
