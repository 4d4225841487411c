#include "tools/llmc/StoredFlags.h"

#include "runtime/artifact/Artifact.h"

#include <CLI/CLI.hpp>

#include <set>

namespace llmc {
namespace {

using Names = std::set<std::string>;

/// They concern one run of the command. The artifact has the checkpoint's place and the fitted
/// buckets in fields of its own.
const Names kNotCarried = {"input",          "--output",      "--compile-to",
                           "--reproducer",   "--help",        "--weights",
                           "--buckets-from", "--max-buckets", "--chat-template"};

/// The stored flags that those given leave without meaning.
Names findReplaced(const CLI::App &command, const CompileCommand &compile) {
  Names replaced;
  const auto replaceIf = [&](bool condition, Names names) {
    if (condition)
      replaced.merge(names);
  };
  const auto given = [&](const char *flag) { return command.count(flag) > 0; };
  replaceIf(given("--target") || given("--arch") || given("--device"),
            {"--target", "--arch", "--device"});
  replaceIf(given("--bucket-size") || given("--buckets-from") || given("--length-buckets"),
            {"--bucket-size", "--length-buckets"});
  replaceIf(given("--weights"), {"--random-weights"});
  replaceIf(given("--train") && compile.train != "lora", {"--lora-rank", "--lora-targets"});
  replaceIf(given("--train") && compile.train.empty(),
            {"--recompute", "--offloaded-update", "--host-bandwidth"});
  return replaced;
}

Status applyStoredFlags(CLI::App &command, CompileCommand &compile) {
  LLMC_ASSIGN(const Artifact artifact, readArtifact(compile.input));
  const Names replaced = findReplaced(command, compile);
  for (const std::string &flag : artifact.flags) {
    const std::string name = flag.substr(0, flag.find('='));
    CLI::Option *option = command.get_option_no_throw(name);
    if (!option || kNotCarried.contains(name) || name == flag)
      return fail("{} was compiled with {}, which this llmc does not know", compile.input, flag);
    if (option->count() > 0 || replaced.contains(name))
      continue;
    option->add_result(flag.substr(name.size() + 1));
    option->run_callback();
  }
  return {};
}

} // namespace

Status resolveFlags(CLI::App &command, CompileCommand &compile) {
  if (namesArtifact(compile.input))
    LLMC_TRY(applyStoredFlags(command, compile));
  for (const CLI::Option *option : command.get_options()) {
    const std::string name = option->get_name();
    if (option->count() == 0 || kNotCarried.contains(name))
      continue;
    std::string value = CLI::detail::join(option->results(), ",");
    // The next compile may run in another folder.
    if (std::error_code ignored; (name == "--layout" || name == "--tuning") &&
                                 std::filesystem::is_regular_file(value, ignored))
      value = std::filesystem::absolute(value, ignored).lexically_normal().string();
    compile.flags.push_back(name + "=" + value);
  }
  return {};
}

} // namespace llmc
