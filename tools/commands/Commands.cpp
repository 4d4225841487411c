#include "tools/commands/Commands.h"

#include "tools/commands/Bench.h"
#include "tools/commands/Inspect.h"
#include "tools/commands/Merge.h"
#include "tools/commands/Output.h"
#include "tools/commands/RankProcess.h"
#include "tools/commands/Run.h"
#include "tools/commands/Score.h"
#include "tools/commands/Train.h"
#include "tools/commands/Tune.h"

#include <CLI/CLI.hpp>

#include <charconv>
#include <csignal>

namespace llmc {
namespace {

constexpr int kCommandFailed = 1, kBadArguments = 2;

/// Stricter than CLI11, which reads 010 as octal and wraps a negative seed around.
template <typename T>
T parseNumber(const std::string &flag, const std::string &text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc::result_out_of_range)
    throw CLI::ValidationError(flag, text + " is out of range");
  if (error != std::errc() || end != text.data() + text.size())
    throw CLI::ValidationError(flag, fmt::format("expected {}, found '{}'",
                                                 std::is_floating_point_v<T> ? "a number"
                                                 : std::is_signed_v<T>       ? "an integer"
                                                                             : "an integer from 0",
                                                 text));
  return value;
}

void addValue(CLI::App &command, const std::string &flag, const std::string &typeName,
              const std::string &help, const std::function<void(const std::string &)> &take) {
  command.add_option_function<std::string>(flag, take, help)->type_name(typeName);
}

/// A flag that may be repeated, with one value each time.
CLI::Option *addRepeated(CLI::App &command, const std::string &flag, const std::string &help,
                         std::function<void(const std::vector<std::string> &)> take) {
  const auto callback = [take = std::move(take)](const CLI::results_t &values) {
    take(values);
    return true;
  };
  return command.add_option(flag, callback, help)->take_all()->type_name("TEXT");
}

template <typename T>
void addCount(CLI::App &command, const std::string &flag, T &count, const std::string &help) {
  addValue(command, flag, "N", help, [flag, &count](const std::string &text) {
    count = parseNumber<T>(flag, text);
    if (count < 1)
      throw CLI::ValidationError(fmt::format("{} is {}; it must be at least 1", flag, count));
  });
}

/// A number whose range is checked later.
template <typename T, typename Place>
void addNumber(CLI::App &command, const std::string &flag, Place &place, const std::string &help) {
  addValue(command, flag, std::is_integral_v<T> ? "N" : "X", help,
           [flag, &place](const std::string &text) { place = parseNumber<T>(flag, text); });
}

template <typename T, typename Member>
void addSetting(CLI::App &command, SettingFlags &flags, const std::string &flag,
                Member GenerationSettings::*member, const std::string &help) {
  addValue(command, flag, std::is_integral_v<T> ? "N" : "X", help,
           [flag, member, &flags](const std::string &text) {
             flags.edits.emplace_back([member, value = parseNumber<T>(flag, text)](
                                          GenerationSettings &to) { to.*member = value; });
           });
}

void addLoadingFlags(CLI::App &command, ModelOptions &model) {
  command.add_option("artifact", model.artifact, "A compiled model")->required()->type_name("FILE");
  CLI::Option *weights =
      command.add_option("--weights", model.weights, "The checkpoint, if it has moved")
          ->type_name("DIR");
  command.add_flag("--random-weights", model.randomWeights, "Use seeded random weights")
      ->excludes(weights);
  command.add_option("--adapter", model.adapter, "A PEFT LoRA adapter to apply")->type_name("DIR");
  addCount(command, "--threads", model.threads, "CPU threads (default: every core)");
}

void addModelFlags(CLI::App &command, ModelOptions &model) {
  addLoadingFlags(command, model);
  addCount(command, "--cache-tokens", model.cacheTokens,
           "Positions in the KV cache (default: from free memory)");
}

void addInputFlags(CLI::App &command, InputOptions &input) {
  CLI::Option *prompt = addRepeated(command, "--prompt", "A prompt; repeat it for several",
                                    [&input](const auto &texts) { input.prompts = texts; });
  command.add_option("--input", input.file, "JSON Lines of requests, or - for standard input")
      ->type_name("FILE")
      ->excludes(prompt);
  command.add_flag("--chat", input.chat.wrapsPrompts,
                   "Treat text as a user's message, in the checkpoint's chat template");
  addValue(command, "--system", "TEXT", "A system message; implies --chat",
           [&input](const std::string &text) { input.chat = {true, text}; });
  command.add_flag("--json", input.json, "Print a line of JSON for each request");
}

void addSamplingFlags(CLI::App &command, SettingFlags &flags) {
  using Settings = GenerationSettings;
  addSetting<float>(command, flags, "--temperature", &Settings::temperature,
                    "0 is greedy; anything higher samples");
  addSetting<int64_t>(command, flags, "--top-k", &Settings::topK,
                      "Sample from the N likeliest tokens; 0 is off (default: 50)");
  addSetting<float>(command, flags, "--top-p", &Settings::topP,
                    "Sample from the likeliest tokens that hold this share; 1 is off");
  addSetting<float>(command, flags, "--min-p", &Settings::minP,
                    "Drop tokens less than X times as likely as the best; 0 is off");
  addSetting<float>(command, flags, "--repetition-penalty", &Settings::repetitionPenalty,
                    "Above 1, discourages tokens that already occur");
  addSetting<int64_t>(command, flags, "--num-beams", &Settings::numBeams, "Search with N beams");
  addSetting<float>(command, flags, "--length-penalty", &Settings::lengthPenalty,
                    "Divide a beam's score by its length to this power (default: 1)");
  addSetting<uint64_t>(command, flags, "--seed", &Settings::seed,
                       "Makes sampling repeatable (default: a new seed for each run)");
  command.footer("The checkpoint's generation_config.json overrides these defaults.");
}

void addEndingFlags(CLI::App &command, SettingFlags &flags) {
  addSetting<int64_t>(command, flags, "--max-new-tokens", &GenerationSettings::maxNewTokens,
                      fmt::format("The longest answer (default: {})", kDefaultNewTokens));
  addRepeated(command, "--stop", "End an answer at this text; repeat it for several",
              [&flags](const std::vector<std::string> &texts) {
                flags.edits.emplace_back([texts](GenerationSettings &to) { to.stop = texts; });
              });
  command.add_flag_callback(
      "--ignore-eos",
      [&flags] { flags.edits.emplace_back([](GenerationSettings &to) { to.ignoreEos = true; }); },
      "Go on past end-of-sequence tokens");
}

/// A command that loads a sharded artifact is run by each of its ranks.
template <typename Options>
Status runOnRanks(Status (*action)(const Options &), const Options &options) {
  if constexpr (requires { options.model.artifact; }) {
    LLMC_ASSIGN(const std::optional<int> exitCode, startRanks(options.model.artifact));
    if (exitCode)
      throw CLI::RuntimeError(*exitCode);
  }
  return action(options);
}

/// The options live as long as the command.
template <typename Options>
Options &runsWith(CLI::App &command, Status (*action)(const Options &), Status &outcome) {
  const auto options = std::make_shared<Options>();
  command.callback([options, action, &outcome] { outcome = runOnRanks(action, *options); });
  return *options;
}

void addRun(CLI::App &app, Status &outcome) {
  CLI::App &command = *app.add_subcommand("run", "Generate text or tokens");
  RunOptions &options = runsWith(command, run, outcome);
  addInputFlags(command, options.input);
  addEndingFlags(command, options.settings);
  addSamplingFlags(command, options.settings);
  addModelFlags(command, options.model);
}

void addScore(CLI::App &app, Status &outcome) {
  CLI::App &command = *app.add_subcommand("score", "Report log-probabilities and perplexity");
  ScoreOptions &options = runsWith(command, score, outcome);
  addInputFlags(command, options.input);
  addModelFlags(command, options.model);
}

void addOptimizerFlags(CLI::App &command, TrainingSettings &settings) {
  addCount(command, "--steps", settings.steps, "Optimizer steps (default: from --epochs)");
  addCount(command, "--epochs", settings.epochs, "Passes over the data (default: 1)");
  command.get_option("--epochs")->excludes("--steps");
  addCount(command, "--batch", settings.batch,
           "Rows in a step, over all replicas (default: compile's --max-batch)");
  addNumber<double>(command, "--lr", settings.learningRate,
                    "Learning rate (default: 2e-4 with LoRA, else 5e-5)");
  addValue(command, "--schedule", "constant|cosine", "The rate after warm-up (default: constant)",
           [&settings](const std::string &name) {
             if (name != "constant" && name != "cosine")
               throw CLI::ValidationError("--schedule",
                                          "expected constant or cosine, found '" + name + "'");
             settings.schedule = name == "cosine" ? Schedule::Cosine : Schedule::Constant;
           });
  addNumber<int64_t>(command, "--warmup-steps", settings.warmupSteps,
                     "Steps in which the rate rises from 0 (default: 0)");
  addNumber<double>(command, "--weight-decay", settings.weightDecay, "AdamW's (default: 0.01)");
  addNumber<double>(command, "--max-grad-norm", settings.maxGradientNorm,
                    "Clip gradients to this norm; 0 is off (default: 1)");
  addNumber<double>(command, "--lora-alpha", settings.loraAlpha,
                    "LoRA's alpha (default: that of --adapter, or twice the rank)");
}

void addDataFlags(CLI::App &command, TrainOptions &options) {
  command.add_option("--data", options.data, "Plain text or JSON Lines, or - for standard input")
      ->required()
      ->type_name("FILE");
  command.add_flag("--chat", options.chat.wrapsPrompts,
                   "Put each prompt and completion in the checkpoint's chat template");
  addValue(command, "--system", "TEXT", "A system message; implies --chat",
           [&options](const std::string &text) { options.chat = {true, text}; });
  addCount(command, "--seq-len", options.sequenceLength,
           "The longest row (default: compile's --max-seq-len)");
  command.add_flag("--skip-long-rows", options.skipLongRows,
                   "Leave out prompts and answers that are too long");
  command.add_flag_callback(
      "--no-shuffle", [&options] { options.settings.shuffle = false; },
      "Take the rows in the file's order");
  addNumber<uint64_t>(command, "--seed", options.settings.seed,
                      "Of the shuffle and of a new adapter (default: 0)");
  addNumber<double>(command, "--eval-fraction", options.settings.evalFraction,
                    "The share of rows to hold out (default: 0)");
  addCount(command, "--eval-every", options.intervals.evaluate,
           "Steps between held-out losses (default: only at the start and the end)");
}

void addTrain(CLI::App &app, Status &outcome) {
  CLI::App &command = *app.add_subcommand("train", "Fine-tune or pre-train");
  TrainOptions &options = runsWith(command, train, outcome);
  addDataFlags(command, options);
  addOptimizerFlags(command, options.settings);
  command.add_option("-o,--output", options.output, "The trained model or adapter")
      ->required()
      ->type_name("DIR");
  addCount(command, "--save-every", options.intervals.save,
           "Steps between saves (default: every 10 minutes)");
  command.add_flag("--resume", options.resume, "Go on from the output's last save");
  command.add_flag("--overwrite", options.overwrite, "Replace an earlier result")
      ->excludes("--resume");
  command.add_flag("--json", options.json, "Print a line of JSON for each step");
  addLoadingFlags(command, options.model);
  command.get_option("--adapter")->description("A PEFT LoRA adapter to start from");
}

void addBench(CLI::App &app, Status &outcome) {
  CLI::App &command = *app.add_subcommand("bench", "Measure speed and memory on this device");
  BenchOptions &options = runsWith(command, bench, outcome);
  addCount(command, "--batch", options.batch,
           "Requests run together (default: 1), or rows in a train step (default: --max-batch)");
  addCount(command, "--prompt-len", options.promptLength,
           "Tokens in each prompt (default: 128), or in each row (default: --max-seq-len)");
  addCount(command, "--new-tokens", options.newTokens, "Tokens in each answer (default: 128)");
  command.add_flag("--json", options.json, "Print the figures as JSON");
  command.add_flag("--profile", options.profile,
                   "Also time each layer and kernel, beside its roofline time");
  addSamplingFlags(command, options.settings);
  addModelFlags(command, options.model);
}

void addTune(CLI::App &app, Status &outcome) {
  CLI::App &command =
      *app.add_subcommand("tune", "Measure candidate kernels on this device, for later compiles");
  TuneOptions &options = runsWith(command, tune, outcome);
  command.add_option("artifact", options.artifact, "A compiled model")
      ->required()
      ->type_name("FILE");
  command
      .add_option("-o,--output", options.output,
                  "The file to add the winners to (default: tuning.json in the cache folder)")
      ->type_name("FILE");
  command.add_option("--only", options.only, "Take the problems whose description has this text")
      ->type_name("TEXT");
  addCount(command, "--milliseconds", options.milliseconds,
           "Time for each candidate at each size (default: 50)");
  addCount(command, "--threads", options.threads, "CPU threads (default: every core)");
  command.add_flag("--json", options.json, "Print a line of JSON for each choice");
}

void addMerge(CLI::App &app, Status &outcome) {
  CLI::App &command =
      *app.add_subcommand("merge", "Write a model and an adapter as one checkpoint");
  MergeOptions &options = runsWith(command, merge, outcome);
  command.add_option("base", options.base, "A checkpoint, or an artifact compiled from it")
      ->required()
      ->type_name("PATH");
  command.add_option("--adapter", options.adapter, "A PEFT LoRA adapter")
      ->required()
      ->type_name("DIR");
  command.add_option("-o,--output", options.output, "The new checkpoint")
      ->required()
      ->type_name("DIR");
  addValue(command, "--dtype", "f32|bf16|f16", "Storage type (default: the checkpoint's)",
           [&options](const std::string &name) {
             options.type = floatTypeNamed(name);
             if (!options.type)
               throw CLI::ValidationError("--dtype",
                                          "expected f32, bf16 or f16, found '" + name + "'");
           });
  command.add_flag("--overwrite", options.overwrite, "Replace an earlier result");
}

struct InspectOptions {
  std::string artifact;
  bool json = false;
};

void addInspect(CLI::App &app, Status &outcome) {
  CLI::App &command = *app.add_subcommand("inspect", "Show buckets, kernels, fusions and memory");
  InspectOptions &options = runsWith<InspectOptions>(
      command, [](const InspectOptions &given) { return inspect(given.artifact, given.json); },
      outcome);
  command.add_option("artifact", options.artifact, "A compiled model")
      ->required()
      ->type_name("FILE");
  command.add_flag("--json", options.json, "Print the report as JSON");
}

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

void addArtifactCommands(CLI::App &app, Status &outcome) {
  addRun(app, outcome);
  addScore(app, outcome);
  addTrain(app, outcome);
  addBench(app, outcome);
  addTune(app, outcome);
  addMerge(app, outcome);
  addInspect(app, outcome);
}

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
