#include "tools/cli/CommandLine.h"

#include "runtime/artifact/Artifact.h"
#include "runtime/base/NearestName.h"
#include "tools/cli/RankProcess.h"
#include "tools/cli/terminal/Output.h"

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <span>

namespace llmc {
namespace {

constexpr int kCommandFailed = 1, kBadArguments = 2;

bool takesValue(const CLI::App &app, const std::string &flag) {
  const CLI::Option *option = flag.starts_with('-') ? app.get_option_no_throw(flag) : nullptr;
  if (option)
    return option->get_items_expected_min() > 0;
  return std::ranges::any_of(app.get_subcommands({}),
                             [&](const CLI::App *command) { return takesValue(*command, flag); });
}

/// The arguments, last first, as CLI11 takes them. It would read `--flag=` as `--flag` and take the
/// next word for the value, so the empty value becomes a word of its own.
std::vector<std::string> wordsToParse(const CLI::App &app, std::span<char *> arguments) {
  std::vector<std::string> words;
  bool isValue = false, flagsEnded = false;
  for (const std::string word : arguments) {
    const bool mayBeFlag = !isValue && !flagsEnded;
    const std::string beforeEquals = word.substr(0, word.size() - 1);
    if (mayBeFlag && word.ends_with('=') && takesValue(app, beforeEquals))
      words.insert(words.end(), {beforeEquals, ""});
    else
      words.push_back(word);
    isValue = mayBeFlag && takesValue(app, word);
    flagsEnded |= mayBeFlag && word == "--";
  }
  std::ranges::reverse(words);
  return words;
}

/// Nothing unless `word` stands where a command should, and is none.
std::optional<std::string> explainUnknownCommand(CLI::App &app, const std::string &word) {
  std::vector<std::string_view> names;
  for (const CLI::App *command : app.get_subcommands({}))
    names.push_back(command->get_name());
  if (word.starts_with('-') || std::ranges::count(names, word) > 0)
    return std::nullopt;
  // Two letters that are swapped are two edits, which is too many for a short name.
  const auto swapped = std::ranges::find_if(
      names, [&](std::string_view name) { return std::ranges::is_permutation(name, word); });
  const std::optional<std::string_view> nearest =
      swapped != names.end() ? *swapped : nearestName(word, names);
  return fmt::format("{} has no command '{}'; {}", app.get_name(), word,
                     nearest ? fmt::format("did you mean '{}'?", *nearest)
                             : fmt::format("it has {}", fmt::join(names, ", ")));
}

/// Returns an exit code.
Result<int> parseAndRun(CLI::App &app, int argc, char **argv) {
  LLMC_TRY(beginProcess(argc, argv));
  if (const auto mistake = argc > 1 ? explainUnknownCommand(app, argv[1]) : std::nullopt) {
    printError(*mistake);
    return kBadArguments;
  }
  try {
    app.parse(wordsToParse(app, std::span(argv, argc).subspan(1)));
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
      printError(failure.message(), failure.details());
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
