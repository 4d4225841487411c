#include "tools/llmc/StoredFlags.h"

#include "runtime/artifact/Artifact.h"
#include "runtime/base/Files.h"
#include "runtime/base/Json.h"
#include "tools/cli/terminal/Output.h"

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

/// The stored flags that contradict those given, or that those leave without meaning.
Names findReplaced(const CLI::App &command, const CompileCommand &compile,
                   const Artifact &artifact) {
  Names replaced;
  const auto replaceIf = [&](bool condition, Names names) {
    if (condition)
      replaced.merge(names);
  };
  const auto given = [&](const char *flag) { return command.count(flag) > 0; };
  const bool wasCuda = artifact.target == Target::Cuda;
  replaceIf(given("--arch"), {"--target"});
  replaceIf(given("--target") ? wasCuda != (compile.target == "cuda")
                              : given("--device") && wasCuda,
            {"--arch"});
  replaceIf(given("--device"), {"--device-capacity"});
  replaceIf(given("--mesh") && compile.mesh.empty(), {"--layout"});
  replaceIf(compile.placement == "cuda", {"--device-memory"});
  replaceIf(given("--bucket-size") || given("--buckets-from") || given("--length-buckets"),
            {"--bucket-size", "--length-buckets"});
  replaceIf(given("--weights"), {"--random-weights"});
  const bool hasLora =
      given("--train") ? compile.train == "lora" : artifact.training.kind == TrainingKind::Lora;
  const bool hasSlots =
      given("--adapters") ? compile.adapters > 0 : artifact.findStepArray(StepRole::Adapters) >= 0;
  replaceIf(!hasLora && !hasSlots, {"--lora-rank", "--lora-targets"});
  replaceIf(!hasLora || given("--no-dropout"), {"--lora-dropout"});
  replaceIf(given("--lora-dropout"), {"--no-dropout"});
  replaceIf(given("--train") && compile.train.empty(),
            {"--recompute", "--offloaded-update", "--host-bandwidth"});
  return replaced;
}

Status applyStoredFlags(CLI::App &command, CompileCommand &compile) {
  LLMC_ASSIGN(const Artifact artifact, readArtifact(compile.input));
  const Names replaced = findReplaced(command, compile, artifact);
  for (const std::string &flag : artifact.flags) {
    const std::string name = flag.substr(0, flag.find('='));
    CLI::Option *option = command.get_option_no_throw(name);
    if (!option || kNotCarried.contains(name) || name == flag)
      return fail("{} was compiled with {}, which this llmc does not know", compile.input, flag);
    if (option->count() > 0 || replaced.contains(name))
      continue;
    const std::string value = flag.substr(name.size() + 1);
    if (std::error_code ignored;
        name == "--tuning" && value != "none" && !std::filesystem::exists(value, ignored)) {
      printWarning(fmt::format("{} was tuned from {}, which is gone", compile.input, value));
      continue;
    }
    option->add_result(value);
    option->run_callback();
  }
  return {};
}

/// The next compile may run in another folder, or on another machine.
Result<std::string> portableValue(const std::string &flag, const std::string &value) {
  std::error_code ignored;
  if ((flag != "--layout" && flag != "--tuning") ||
      !std::filesystem::is_regular_file(value, ignored))
    return value;
  if (flag == "--tuning")
    return std::filesystem::absolute(value, ignored).lexically_normal().string();
  LLMC_ASSIGN(const std::string text, readFile(value, kMaxJsonFileBytes));
  // The compile says what is wrong with it.
  const Result<OrderedJson> map = parseOrderedJson(text);
  return map.ok() ? map->dump() : value;
}

} // namespace

Status resolveFlags(CLI::App &command, CompileCommand &compile) {
  if (namesArtifact(compile.input))
    LLMC_TRY(applyStoredFlags(command, compile));
  for (const CLI::Option *option : command.get_options()) {
    const std::string name = option->get_name();
    if (option->count() == 0 || kNotCarried.contains(name))
      continue;
    LLMC_ASSIGN(const std::string value,
                portableValue(name, CLI::detail::join(option->results(), ",")));
    compile.flags.push_back(name + "=" + value);
  }
  return {};
}

} // namespace llmc
