#include "tools/cli/Train.h"

#include "runtime/checkpoint/gguf/GgufModel.h"
#include "runtime/collectives/World.h"
#include "runtime/executor/CheckpointSearch.h"
#include "runtime/train/BaseFingerprint.h"
#include "tools/cli/RankProcess.h"
#include "tools/cli/ShowRows.h"
#include "tools/cli/terminal/Output.h"
#include "tools/cli/terminal/ProgressBar.h"

#include <csignal>

namespace llmc {
namespace fs = std::filesystem;
namespace {

volatile std::sig_atomic_t caughtSignal = 0;

/// A signal asks for a save. A second Ctrl-C ends the process at once.
void catchInterrupts() {
  struct sigaction action = {};
  action.sa_handler = [](int signal) { caughtSignal = signal; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  // The others often come twice, as from a scheduler and from the launcher that passes it on.
  // SIGUSR1 is there because mpirun passes it on without killing the ranks a second later.
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGTERM, SIGUSR1})
    sigaction(signal, &action, nullptr);
  // nohup has it ignored.
  if (struct sigaction old = {}; sigaction(SIGHUP, nullptr, &old) == 0 && old.sa_handler != SIG_IGN)
    sigaction(SIGHUP, &action, nullptr);
}

class TrainingPrinter final : public TrainingClient {
public:
  TrainingPrinter(const Trainer &trainer, double peakFlops, bool json)
      : settings_(trainer.settings()), peakFlops_(peakFlops), json_(json),
        bar_("training", ProgressBar::Unit::Items) {
    bar_.startFrom(trainer.stepsDone());
  }

  void stepped(int64_t step, const StepResult &result) override {
    constexpr int64_t kLinesInARun = 20;
    const double speed = static_cast<double>(result.tokens) / result.seconds;
    const double flopsRate = result.modelFlops / result.seconds;
    const std::string rates =
        fmt::format("{:.0f} tokens/s, {}", speed, formatFlopsRate(flopsRate, peakFlops_));
    lossSum_ += result.loss;
    ++lossCount_;
    if (json_) {
      print(fmt::format(R"({{"step": {}, "loss": {}, "lr": {}, "grad_norm": {}, "tokens": {}, )"
                        R"("tokens_per_s": {:.1f}, "flops_per_s": {:.6g}, "mfu": {}}})",
                        step, result.loss, settings_.optimizerAt(step).learningRate,
                        result.gradientNorm, result.tokens, speed, flopsRate,
                        peakFlops_ > 0 ? fmt::format("{:.4g}", flopsRate / peakFlops_) : "null"));
    } else if (step == 1 || step == settings_.steps ||
               step % ceilDiv(settings_.steps, kLinesInARun) == 0) {
      const double mean = std::exchange(lossSum_, 0) / std::exchange(lossCount_, 0);
      print(fmt::format("step {}: loss {:.4f}, {}", step, mean, rates));
    }
    bar_.update(step, settings_.steps,
                fmt::format("loss {:.3f}, {:.0f} tokens/s", result.loss, speed));
  }

  void evaluated(int64_t step, double loss) override {
    print(json_ ? fmt::format(R"({{"step": {}, "eval_loss": {}}})", step, loss)
                : fmt::format("step {}: held-out loss {:.4f}", step, loss));
  }

  void warn(const std::string &message) override {
    bar_.clear();
    printWarning(message);
  }

  bool interrupted() override { return caughtSignal != 0; }

private:
  void print(const std::string &line) {
    bar_.clear();
    printResult(line + "\n");
  }

  const TrainingSettings &settings_;
  double peakFlops_;
  bool json_;
  ProgressBar bar_;
  double lossSum_ = 0, lossCount_ = 0; ///< Since the last line.
};

Status checkAgainst(const Artifact &artifact, const TrainOptions &options) {
  if (options.sequenceLength > artifact.maxSequenceLength)
    return fail("--seq-len {} is over the limit of {} (compile's --max-seq-len)",
                options.sequenceLength, artifact.maxSequenceLength);
  if (options.settings.loraAlpha && artifact.training.kind == TrainingKind::Full)
    return fail("--lora-alpha needs a model compiled with --train lora, and {} has --train full",
                options.model.artifact);
  if (options.model.initMissing && artifact.training.kind == TrainingKind::Lora)
    return fail("--init-missing needs a model compiled with --train full, since LoRA would neither "
                "train nor save the new weights");
  return {};
}

Result<OutputFolder> openOutput(const Artifact &artifact, const TrainOptions &options,
                                const Ranks &ranks) {
  const ModelOptions &model = options.model;
  const fs::path base = findCheckpoint(artifact.checkpoint, model.artifact);
  std::error_code ignored;
  std::vector<fs::path> inputs = {model.adapter, model.artifact, model.source};
  for (const auto *files : {&options.data, &options.evalData})
    inputs.insert(inputs.end(), files->begin(), files->end());
  for (const fs::path &weights : {base, fs::path(model.weights)}) {
    // A file may be a link into a cache, and then its own folder counts too.
    const fs::path folder = fs::is_regular_file(weights, ignored) ? weights.parent_path() : weights;
    if (fs::equivalent(folder, options.output, ignored))
      return fail("{} is the base checkpoint, which is never overwritten", options.output);
    inputs.push_back(weights);
  }
  inputs.push_back(fs::current_path(ignored));
  if (options.resume)
    return OutputFolder::open(options.output, ExistingOutput::Resume, inputs, ranks);
  return OutputFolder::open(options.output,
                            options.overwrite ? ExistingOutput::Overwrite : ExistingOutput::Refuse,
                            inputs, ranks);
}

struct TrainingData {
  Dataset rows, heldOut; ///< Of --data and --eval-data.
};

/// `output` is null if there is no run.
Result<TrainingData> readData(const Artifact &artifact, const TrainOptions &options,
                              const TextSource &text, OutputFolder *output) {
  DataOptions how{.files = options.data,
                  .format = options.dataFormat,
                  .columns = options.columns,
                  .text = text,
                  .vocabulary = artifact.vocabulary,
                  .maxInputs = options.sequenceLength > 0 ? options.sequenceLength
                                                          : artifact.maxSequenceLength,
                  .chat = options.chat.wrapsPrompts,
                  .system = options.chat.system,
                  .clock = [output] { return output ? output->templateTime() : localNow(); },
                  .skipLongRows = options.skipLongRows,
                  .rowForEachTurn = output && resumesRowForEachTurn(*output),
                  // The command that started a run resumes it.
                  .flagsMustApply = !output || !output->savedStep(),
                  .warn = printWarning};
  TrainingData data;
  LLMC_ASSIGN(data.rows, readDataset(how));
  if (options.evalData.empty())
    return data;
  how.files = options.evalData;
  how.rowForEachTurn = how.flagsMustApply = false;
  LLMC_ASSIGN(data.heldOut, readDataset(how));
  return data;
}

/// Rank 0 reads it, as no other has the pipes, and text is tokenized once.
Result<TrainingData> shareData(Executor &executor, const TrainOptions &options,
                               OutputFolder &output) {
  TrainingData data;
  if (executor.ranks().leads()) {
    LLMC_ASSIGN(TextSource text, openTextSource(executor.checkpointFolder(), options.model.adapter,
                                                options.templateFile));
    LLMC_ASSIGN(data, readData(executor.artifact(), options, text, &output));
    output.keepTextFiles(std::move(text));
  }
  data.rows.broadcast(executor.ranks());
  if (!options.evalData.empty())
    data.heldOut.broadcast(executor.ranks());
  return data;
}

std::string nameOfFiles(const std::vector<std::string> &files) {
  if (files.size() > 1)
    return fmt::format("{} files", files.size());
  return files[0] == "-" ? "standard input" : files[0];
}

void printSize(const std::vector<std::string> &files, const Dataset &dataset) {
  if (!files.empty())
    printNote(fmt::format("{}: rows {}, target tokens {}", nameOfFiles(files), dataset.size(),
                          dataset.targets()));
}

/// Reads all of the data, so that it finds every fault that a run would.
Status showRows(const Artifact &artifact, const TrainOptions &options) {
  const ModelOptions &model = options.model;
  const WeightLocation weights =
      locateWeights(artifact, model.artifact, model.weights, model.randomWeights);
  LLMC_ASSIGN(const TextSource text,
              openTextSource(companionFolderOf(weights.path), model.adapter, options.templateFile));
  LLMC_ASSIGN(const TrainingData data, readData(artifact, options, text, nullptr));
  printRows(data.rows, options.showRows, text, options.json);
  printSize(options.data, data.rows);
  printSize(options.evalData, data.heldOut);
  return {};
}

Result<LoraStart> loraStartOf(Executor &executor, const ModelOptions &model,
                              std::optional<Adapter> &adapter) {
  const Artifact &artifact = executor.artifact();
  if (artifact.training.kind != TrainingKind::Lora)
    return LoraStart();
  const WeightLocation location =
      locateWeights(artifact, model.artifact, model.weights, model.randomWeights);
  LLMC_ASSIGN(std::string base, fingerprintBase(artifact, location, executor.ranks()));
  // Copies that PEFT would go on training stay, and are refused.
  if (adapter && !adapter->config().trainsWholeTensors && !location.isRandom) {
    LLMC_ASSIGN(const Checkpoint checkpoint, Checkpoint::open(location.path));
    LLMC_TRY(adapter->settleReplacements(checkpoint, artifact.checkpoint));
  }
  return LoraStart{adapter ? &*adapter : nullptr, std::move(base)};
}

void printPlan(const Trainer &trainer, const Dataset &dataset, const TrainOptions &options) {
  const TrainingSettings &settings = trainer.settings();
  const int64_t heldOut = dataset.size() - trainer.order().trainingExamples();
  printNote(fmt::format("{}: rows {}{}, target tokens {}; steps {}, batch {}, epochs {:.2f}",
                        nameOfFiles(options.data), dataset.size(),
                        heldOut > 0 ? fmt::format(" ({} held out)", heldOut) : "",
                        dataset.targets(), settings.steps, settings.batch,
                        static_cast<double>(settings.steps * settings.batch) /
                            static_cast<double>(trainer.order().trainingExamples())));
  if (const std::string regularizers = trainer.describeRegularizers(); !regularizers.empty())
    printNote(regularizers);
  if (trainer.stepsDone() > 0)
    printNote(fmt::format("resuming {} after step {}", options.output, trainer.stepsDone()));
  else if (options.resume)
    printNote(fmt::format("{} has nothing to resume, so this run starts afresh", options.output));
}

/// Takes the trainer, so that the output is free again on return.
Status runToEnd(Trainer trainer, double peakFlops, const TrainOptions &options) {
  catchInterrupts();
  {
    TrainingPrinter printer(trainer, peakFlops, options.json);
    LLMC_TRY(trainer.run(printer, options.intervals));
  }
  const bool finished = trainer.stepsDone() == trainer.settings().steps;
  printNote(fmt::format("{} holds step {} of {}{}", options.output, trainer.stepsDone(),
                        trainer.settings().steps, finished ? "" : "; add --resume to go on"));
  return {};
}

Status loadAndTrain(const TrainOptions &options) {
  LLMC_TRY(options.settings.check());
  if (options.intervals.evaluate > 0 && options.settings.evalFraction == 0 &&
      options.evalData.empty())
    return fail("--eval-every needs an --eval-fraction above 0, or --eval-data");
  if (std::ranges::count(options.data, "-") + std::ranges::count(options.evalData, "-") > 1)
    return fail("- is given twice, and standard input can be read only once");
  LLMC_ASSIGN(const Artifact artifact, readArtifact(options.model.artifact));
  LLMC_TRY(checkAgainst(artifact, options));
  if (options.showRows > 0)
    return showRows(artifact, options);
  LLMC_ASSIGN(const Ranks ranks, Ranks::join(artifact.mesh).within(options.model.artifact));
  LLMC_ASSIGN(OutputFolder output, openOutput(artifact, options, ranks));
  std::optional<Adapter> adapter;
  if (!options.model.adapter.empty() && artifact.training.kind == TrainingKind::Lora) {
    LLMC_ASSIGN(adapter, Adapter::openForText(options.model.adapter));
  }
  ModelOptions model = options.model;
  model.seed = options.settings.seed;
  LLMC_ASSIGN(const auto executor, loadFor(Use::Training, model));
  LLMC_ASSIGN(const TrainingData data, shareData(*executor, options, output));
  LLMC_ASSIGN(const LoraStart start, loraStartOf(*executor, options.model, adapter));
  LLMC_ASSIGN(Trainer trainer,
              Trainer::create(*executor, data.rows, options.settings, start, std::move(output)));
  trainer.evaluateOn(data.heldOut);
  printPlan(trainer, data.rows, options);
  printSize(options.evalData, data.heldOut);
  const double peakFlops = peakFlopsOf(*executor) * static_cast<double>(ranks.count());
  return runToEnd(std::move(trainer), peakFlops, options);
}

} // namespace

Status train(const TrainOptions &options) {
  LLMC_TRY(loadAndTrain(options));
  // A shell stops a script only for a command that the signal itself ended.
  if (const int signal = caughtSignal; signal != 0 && speaksForJob()) {
    // Or the other ranks would wait out the timeout, and report this one as lost.
    if (World *world = World::current())
      world->finish();
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
  return {};
}

} // namespace llmc
