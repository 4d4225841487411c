// The flags of the commands that llmc and llmc-run share.
#include "tools/cli/Bench.h"
#include "tools/cli/Chat.h"
#include "tools/cli/CommandLine.h"
#include "tools/cli/Flags.h"
#include "tools/cli/Merge.h"
#include "tools/cli/RankProcess.h"
#include "tools/cli/Run.h"
#include "tools/cli/Score.h"
#include "tools/cli/Serve.h"
#include "tools/cli/Train.h"
#include "tools/cli/Tune.h"
#include "tools/report/Inspect.h"

namespace llmc {
namespace {

/// A flag that may be repeated, with one value each time.
CLI::Option *addRepeated(CLI::App &command, const std::string &flag, const std::string &help,
                         std::function<void(const std::vector<std::string> &)> take) {
  const auto callback = [take = std::move(take)](const CLI::results_t &values) {
    take(values);
    return true;
  };
  return command.add_option(flag, callback, help)->take_all()->type_name("TEXT");
}

template <typename T, typename Member>
void addSetting(CLI::App &command, SettingFlags &flags, const std::string &flag,
                Member GenerationSettings::*member, const std::string &help) {
  addNumber<T>(command, flag, help, [member, &flags](T value) {
    flags.edits.emplace_back([member, value](GenerationSettings &to) { to.*member = value; });
  });
}

void addArtifact(CLI::App &command, std::string &path) {
  addName(command, "artifact", path, "FILE", "A compiled model")->required();
}

void addThreads(CLI::App &command, int &threads) {
  addCount(command, "--threads", threads, "CPU threads (default: every core)");
}

void addTemplateFlag(CLI::App &command, std::string &file) {
  addName(command, "--chat-template", file, "FILE",
          "A Jinja chat template, in place of the checkpoint's");
}

void addChatFlags(CLI::App &command, ChatOptions &chat, std::string &templateFile,
                  const std::string &help) {
  command.add_flag("--chat", chat.wrapsPrompts, help);
  command.add_option_function<std::string>(
      "--system", [&chat](const std::string &text) { chat = {true, text}; },
      "A system message; implies --chat");
  addTemplateFlag(command, templateFile);
}

void addLoadingFlags(CLI::App &command, ModelOptions &model) {
  addArtifact(command, model.artifact);
  CLI::Option *weights =
      addName(command, "--weights", model.weights, "DIR", "The checkpoint, if it has moved");
  command.add_flag("--random-weights", model.randomWeights, "Use seeded random weights")
      ->excludes(weights);
  addThreads(command, model.threads);
}

void addModelFlags(CLI::App &command, ModelOptions &model) {
  addLoadingFlags(command, model);
  const auto takeAdapters = [&model](const std::vector<std::string> &values) {
    for (const std::string &value : values) {
      const size_t equals = value.find('=');
      if (std::error_code ignored;
          equals < value.size() - 1 && !value.empty() && !std::filesystem::exists(value, ignored))
        model.namedAdapters.push_back({value.substr(0, equals), value.substr(equals + 1)});
      else if (value.empty() || !std::exchange(model.adapter, value).empty())
        throw CLI::ValidationError("--adapter", value.empty() ? "expected a name, found ''"
                                                              : "give several as NAME=DIR");
    }
  };
  addRepeated(command, "--adapter",
              "A PEFT LoRA adapter to apply; with NAME=, only to the requests that name it",
              takeAdapters)
      ->type_name("[NAME=]DIR");
  addCount(command, "--cache-tokens", model.cacheTokens,
           "Positions in the KV cache (default: from free memory)");
}

void addDraftFlags(CLI::App &command, DraftOptions &drafts) {
  CLI::Option *source = addName(
      command, "--speculate", drafts.source, "ngram|MODEL",
      "Draft tokens from the request's own text, or with a smaller model; answers stay the same");
  addInRange<int64_t>(command, "--draft-tokens", drafts.tokens, 1, kMaxDrafts,
                      "The drafts of a sequence in each step (default: as many as pay)")
      ->needs(source);
}

void addInputFlags(CLI::App &command, InputOptions &input) {
  CLI::Option *prompt = addRepeated(command, "--prompt", "A prompt; repeat it for several",
                                    [&input](const auto &texts) { input.prompts = texts; });
  addName(command, "--input", input.file, "FILE", "JSON Lines of requests, or - for standard input")
      ->excludes(prompt);
  addChatFlags(command, input.chat, input.templateFile,
               "Treat text as a user's message, in the checkpoint's chat template");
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
  addSetting<float>(command, flags, "--frequency-penalty", &Settings::frequencyPenalty,
                    "Taken off a logit for each time that the answer has its token");
  addSetting<float>(command, flags, "--presence-penalty", &Settings::presencePenalty,
                    "Taken off it once, if the answer has it");
  addSetting<int64_t>(command, flags, "--no-repeat-ngram-size", &Settings::noRepeatNgramSize,
                      "Let no run of N tokens occur twice; 0 is off");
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
  addSetting<int64_t>(command, flags, "--min-new-tokens", &GenerationSettings::minNewTokens,
                      "Allow no end-of-sequence token before this many");
  addRepeated(command, "--stop", "End an answer at this text; repeat it for several",
              [&flags](const std::vector<std::string> &texts) {
                flags.edits.emplace_back([texts](GenerationSettings &to) { to.stop = texts; });
              });
  command.add_flag_callback(
      "--ignore-eos",
      [&flags] { flags.edits.emplace_back([](GenerationSettings &to) { to.ignoreEos = true; }); },
      "Go on past end-of-sequence tokens");
  command.add_flag_callback(
      "--no-prefix-reuse",
      [&flags] {
        flags.edits.emplace_back([](GenerationSettings &to) { to.reusePrefix = false; });
      },
      "Compute every prompt in full, even if an earlier one began alike");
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

/// The same for a command that serves a model, which may then be any source. It adds the model's
/// flags.
template <typename Options>
Options &servesWith(CLI::App &command, Status (*action)(const Options &), Status &outcome,
                    const SourceSupport &sources) {
  const auto options = std::make_shared<Options>();
  addModelFlags(command, options->model);
  command.callback([options, action, &outcome, &command,
                    compile = sources ? sources(command) : nullptr] {
    const CLI::Option *input = command.get_option_no_throw("--input");
    if (!options->model.namedAdapters.empty() && command.get_name() != "serve" &&
        !(input && *input))
      throw CLI::ValidationError(
          "--adapter",
          "only the requests of serve and of --input can name an adapter; give just its folder");
    outcome = compile ? compile(options->model) : Status();
    if (outcome.ok())
      outcome = runOnRanks(action, *options);
  });
  return *options;
}

void addChat(CLI::App &app, Status &outcome, const SourceSupport &sources) {
  CLI::App &command = *app.add_subcommand("chat", "Talk with a model in the terminal");
  ChatCommandOptions &options = servesWith(command, chat, outcome, sources);
  addDraftFlags(command, options.model.drafts);
  command.add_option("--system", options.system, "A system message");
  addTemplateFlag(command, options.templateFile);
  addEndingFlags(command, options.settings);
  command.get_option("--max-new-tokens")
      ->description("The longest answer (default: all that fits)");
  addSamplingFlags(command, options.settings);
}

void addServe(CLI::App &app, Status &outcome, const SourceSupport &sources) {
  CLI::App &command = *app.add_subcommand("serve", "Answer over HTTP, with OpenAI's API");
  ServeOptions &options = servesWith(command, serve, outcome, sources);
  addDraftFlags(command, options.model.drafts);
  addName(command, "--host", options.host, "ADDRESS",
          "Any but loopback needs a key (default: 127.0.0.1)");
  addInRange(command, "--port", options.port, 0, 65535, "0 takes any that is free (default: 8000)");
  addName(command, "--api-key-file", options.keyFile, "FILE",
          "The key that clients must send (default: $LLMC_API_KEY, or none)");
  addName(command, "--name", options.name, "TEXT",
          "The model's name in the API (default: its source)");
  addRepeated(command, "--allow-host", "Another name by which clients reach the server",
              [&options](const auto &names) { options.hosts = names; });
  addRepeated(command, "--allow-origin",
              "A web page that may call it, such as http://localhost:3000",
              [&options](const auto &names) { options.origins = names; });
  addCount(command, "--max-queue", options.maxQueue,
           "Sequences that may run or wait (default: 1024)");
  addTemplateFlag(command, options.templateFile);
  addEndingFlags(command, options.settings);
  command.get_option("--max-new-tokens")
      ->description(
          "The longest answer (default: all that fits in a chat, and 16 in a completion)");
  addSamplingFlags(command, options.settings);
  for (const char *ofEachRequest : {"--seed", "--num-beams", "--length-penalty"})
    command.remove_option(command.get_option(ofEachRequest));
}

void addRun(CLI::App &app, Status &outcome, const SourceSupport &sources) {
  CLI::App &command = *app.add_subcommand("run", "Generate text or tokens");
  RunOptions &options = servesWith(command, run, outcome, sources);
  addDraftFlags(command, options.model.drafts);
  addInputFlags(command, options.input);
  addEndingFlags(command, options.settings);
  addSamplingFlags(command, options.settings);
}

void addScore(CLI::App &app, Status &outcome, const SourceSupport &sources) {
  CLI::App &command = *app.add_subcommand("score", "Report log-probabilities and perplexity");
  ScoreOptions &options = servesWith(command, score, outcome, sources);
  addInputFlags(command, options.input);
}

void addOptimizerFlags(CLI::App &command, TrainingSettings &settings) {
  addCount(command, "--steps", settings.steps, "Optimizer steps (default: from --epochs)");
  addCount(command, "--epochs", settings.epochs, "Passes over the data (default: 1)");
  command.get_option("--epochs")->excludes("--steps");
  addCount(command, "--batch", settings.batch,
           "Rows in a step, over all replicas (default: compile's --max-batch)");
  addNumber<double>(command, "--lr", settings.learningRate,
                    "Learning rate (default: 2e-4 with LoRA, else 5e-5)");
  addValue(command, "--schedule", "constant|linear|cosine",
           "The rate after warm-up (default: constant)", "constant, linear or cosine",
           [&settings](const std::string &name) {
             const auto *const found = std::ranges::find(kScheduleNames, name);
             if (found != kScheduleNames.end())
               settings.schedule = static_cast<Schedule>(found - kScheduleNames.begin());
             return found != kScheduleNames.end();
           });
  addNumber<int64_t>(command, "--warmup-steps", settings.warmupSteps,
                     "Steps in which the rate rises from 0 (default: 0)");
  addNumber<double>(command, "--weight-decay", settings.weightDecay, "AdamW's (default: 0.01)");
  addNumber<double>(command, "--max-grad-norm", settings.maxGradientNorm,
                    "Clip gradients to this norm; 0 is off (default: 1)");
  addNumber<double>(command, "--lora-alpha", settings.loraAlpha,
                    "LoRA's alpha (default: that of --adapter, or twice the rank)");
  command.add_flag_callback(
      "--no-dropout", [&settings] { settings.dropout = false; },
      "Turn off the dropout of the model and of the adapter");
}

void addDataFlags(CLI::App &command, TrainOptions &options) {
  const auto addFiles = [&](const char *flag, std::vector<std::string> &files, const char *help) {
    return addRepeated(command, flag, help,
                       [flag, &files](const std::vector<std::string> &names) {
                         if (std::ranges::any_of(names, &std::string::empty))
                           throw CLI::ValidationError(flag, "expected a name, found ''");
                         files = names;
                       })
        ->type_name("FILE");
  };
  addFiles("--data", options.data,
           "JSON, CSV, TSV or text, or - for standard input; repeat it for several")
      ->required();
  addValue(command, "--data-format", "json|csv|tsv|text",
           "The files' form (default: from their names and starts)", "json, csv, tsv or text",
           [&options](const std::string &name) {
             options.dataFormat = name == "json" || name == "jsonl" ? DataFormat::Json
                                  : name == "csv" || name == "tsv"  ? DataFormat::Table
                                                                    : DataFormat::Text;
             return options.dataFormat != DataFormat::Text || name == "text";
           });
  command
      .add_option_function<std::string>(
          "--columns",
          [&options](const std::string &text) {
            Result<ColumnMap> columns = parseColumns(text);
            if (!columns.ok())
              throw CLI::ValidationError("--columns", columns.status().message());
            options.columns = *std::move(columns);
          },
          "The data's own names, as in prompt=question,completion=answer")
      ->type_name("KEY=COLUMN,...");
  addCount(command, "--show-rows", options.showRows,
           "Print N rows with their loss masks, and train nothing; needs no -o")
      ->each([&command](const std::string &) { command.get_option("--output")->required(false); });
  addChatFlags(command, options.chat, options.templateFile,
               "Put each prompt and completion in the checkpoint's chat template");
  addCount(command, "--seq-len", options.sequenceLength,
           "The longest row (default: compile's --max-seq-len)");
  command.add_flag("--skip-long-rows", options.skipLongRows,
                   "Leave out prompts and answers that are too long");
  command.add_flag_callback(
      "--no-shuffle", [&options] { options.settings.shuffle = false; },
      "Take the rows in the file's order");
  addNumber<uint64_t>(command, "--seed", options.settings.seed,
                      "Of the shuffle, of dropout and of a new adapter (default: 0)");
  addNumber<double>(command, "--eval-fraction", options.settings.evalFraction,
                    "The share of rows to hold out (default: 0)");
  addFiles("--eval-data", options.evalData, "Held-out rows, in any form that --data takes")
      ->excludes("--eval-fraction");
  addCount(command, "--eval-every", options.intervals.evaluate,
           "Steps between held-out losses (default: only at the start and the end)");
}

void addTrain(CLI::App &app, Status &outcome, const SourceSupport &sources) {
  CLI::App &command = *app.add_subcommand("train", "Fine-tune or pre-train");
  const auto owned = std::make_shared<TrainOptions>();
  TrainOptions &options = *owned;
  command.callback([owned, &outcome, compile = sources ? sources(command) : nullptr] {
    const bool runs = owned->showRows == 0;
    outcome = compile && runs && owned->settings.dropout ? compile(owned->model) : Status();
    if (outcome.ok())
      outcome = runs ? runOnRanks(train, *owned) : train(*owned);
  });
  addDataFlags(command, options);
  addOptimizerFlags(command, options.settings);
  addName(command, "-o,--output", options.output, "DIR", "The trained model or adapter")
      ->required();
  addCount(command, "--save-every", options.intervals.save,
           "Steps between saves (default: every 10 minutes)");
  command.add_flag("--resume", options.resume, "Go on from the output's last save");
  command.add_flag("--new-data", options.settings.newData, "Resume although the rows have changed")
      ->needs("--resume");
  command.add_flag("--overwrite", options.overwrite, "Replace an earlier result")
      ->excludes("--resume");
  command.add_flag("--json", options.json, "Print a line of JSON for each step");
  addLoadingFlags(command, options.model);
  command
      .add_flag("--init-missing", options.model.initMissing,
                "Give starting values to the weights that the checkpoint lacks")
      ->excludes("--random-weights");
  addName(command, "--adapter", options.model.adapter, "DIR", "A PEFT LoRA adapter to start from");
}

void addBench(CLI::App &app, Status &outcome, const SourceSupport &sources) {
  CLI::App &command = *app.add_subcommand("bench", "Measure speed and memory on this device");
  BenchOptions &options = servesWith(command, bench, outcome, sources);
  addDraftFlags(command, options.model.drafts);
  addCount(command, "--batch", options.batch,
           "Requests run together (default: 1), or rows in a train step (default: --max-batch)");
  addCount(command, "--prompt-len", options.promptLength,
           "Tokens in each prompt (default: 128), or in each row (default: --max-seq-len)");
  addCount(command, "--new-tokens", options.newTokens, "Tokens in each answer (default: 128)");
  addCount(command, "--requests", options.requests,
           "Requests in all; one joins whenever another ends (default: --batch)");
  addCount(
      command, "--shortest-prompt", options.shortestPrompt,
      "Mix the lengths: prompts from N to --prompt-len, answers from a quarter of --new-tokens");
  command.add_flag("--json", options.json, "Print the figures as JSON");
  command.add_flag("--profile", options.profile,
                   "Also time each layer and kernel, beside its roofline time");
  addSamplingFlags(command, options.settings);
}

void addTune(CLI::App &app, Status &outcome) {
  CLI::App &command =
      *app.add_subcommand("tune", "Measure candidate kernels on this GPU, for later compiles");
  TuneOptions &options = runsWith(command, tune, outcome);
  addArtifact(command, options.artifact);
  addName(command, "-o,--output", options.output, "FILE",
          "The file to add the winners to (default: tuning.json in the cache folder)");
  command.add_option("--only", options.only, "Take the problems whose description has this text")
      ->type_name("TEXT");
  addCount(command, "--milliseconds", options.milliseconds,
           "Time for each candidate at each size (default: 50)");
  command.add_option("--threads", "Has no effect")->type_name("N");
  command.add_flag("--json", options.json, "Print a line of JSON for each choice");
}

void addMerge(CLI::App &app, Status &outcome) {
  CLI::App &command =
      *app.add_subcommand("merge", "Write a model and an adapter as one checkpoint");
  MergeOptions &options = runsWith(command, merge, outcome);
  addName(command, "base", options.base, "PATH", "A checkpoint, or an artifact compiled from it")
      ->required();
  addName(command, "--adapter", options.adapter, "DIR", "A PEFT LoRA adapter")->required();
  addName(command, "-o,--output", options.output, "DIR", "The new checkpoint")->required();
  addValue(command, "--dtype", "f32|bf16|f16", "Storage type (default: the checkpoint's)",
           "f32, bf16 or f16", [&options](const std::string &name) {
             options.type = floatTypeNamed(name);
             return options.type.has_value();
           });
  command.add_flag("--overwrite", options.overwrite, "Replace an earlier result");
}

void addInspect(CLI::App &app, Status &outcome) {
  CLI::App &command = *app.add_subcommand("inspect", "Show buckets, kernels, fusions and memory");
  InspectOptions &options = runsWith(command, inspect, outcome);
  addArtifact(command, options.artifact);
  command.add_flag("--json", options.json, "Print the report as JSON");
}

} // namespace

void addArtifactCommands(CLI::App &app, Status &outcome, const SourceSupport &sources) {
  addChat(app, outcome, sources);
  addServe(app, outcome, sources);
  addRun(app, outcome, sources);
  addScore(app, outcome, sources);
  addTrain(app, outcome, sources);
  addBench(app, outcome, sources);
  addTune(app, outcome);
  addMerge(app, outcome);
  addInspect(app, outcome);
}

} // namespace llmc
