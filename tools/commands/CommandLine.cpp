#include "tools/commands/CommandLine.h"

#include "runtime/format/Artifact.h"
#include "tools/commands/Output.h"
#include "tools/commands/RankProcess.h"

#include <CLI/CLI.hpp>

#include <csignal>

namespace llmc {
namespace {

constexpr int kCommandFailed = 1, kBadArguments = 2;

/// Returns an exit code.
Result<int> parseAndRun(CLI::App &app, int argc, char **argv) {
  LLMC_TRY(beginProcess(argc, argv));
  try {
    app.parse(argc, argv);
    if (!app.get_subcommands().empty())
      return 0;
    std::cerr << app.help();
    return kBadArguments;
  } catch (const CLI::Success &helpOrVersion) {
    return app.exit(helpOrVersion);
  } catch (const CLI::RuntimeError &ranksHaveRun) {
    return ranksHaveRun.get_exit_code();
  } catch (const CLI::ParseError &error) {
    printError(fmt::format("{} (see --help)", error.what()));
    return kBadArguments;
  } catch (const std::bad_alloc &) {
    return fail("out of memory");
  } catch (const std::exception &error) {
    // fmt throws when it cannot write to stdout, which finishOutput reports better.
    if (std::ferror(stdout))
      return 0;
    return Status::failure(error.what());
  }
}

} // namespace

int runCommandLine(CLI::App &app, int argc, char **argv, const Status &outcome) {
  // These would kill the process; ignored, they become errors from `write`.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  app.set_version_flag("--version", fmt::format("llmc {} (artifact format {})", LLMC_VERSION,
                                                kArtifactFormatVersion));
  app.require_subcommand(0, 1);
  const Result<int> code = parseAndRun(app, argc, argv);
  Status failure;
  for (const Status &status : {code.status(), outcome, finishOutput()}) {
    if (status.ok())
      continue;
    if (!failure.ok())
      printError(failure.message());
    failure = status;
  }
  endProcess(failure);
  return std::max(code.ok() ? *code : 0, failure.ok() ? 0 : kCommandFailed);
}

int runArtifactCommands(int argc, char **argv) {
  Status outcome;
  CLI::App app("Runs models that llmc compiled.", "llmc-run");
  addArtifactCommands(app, outcome);
  return runCommandLine(app, argc, argv, outcome);
}

} // namespace llmc
