#include "runtime/train/OutputFolder.h"

#include "runtime/base/Files.h"
#include "runtime/base/Json.h"
#include "runtime/base/ResolvePath.h"
#include "runtime/checkpoint/ModelIdentity.h"
#include "runtime/checkpoint/SaveCheckpoint.h"
#include "runtime/checkpoint/StagedFolder.h"
#include "runtime/train/TrainedArrays.h"

#include <charconv>

namespace llmc {
namespace fs = std::filesystem;
namespace {

// In a folder of their own, since some loaders read every .safetensors file beside a config.
constexpr char kStateFolder[] = "training_state";
constexpr char kRecordFile[] = "run.json";
constexpr char kArraysFile[] = "optimizer.safetensors";
constexpr char kLossesFile[] = "losses.json";
constexpr char kTemplateTime[] = "template_time"; ///< Local microseconds since 1970.
/// Goes up whenever a released llmc could misread either file.
constexpr int kStateFormat = 1;

bool holds(const fs::path &folder, const char *name) {
  std::error_code ignored;
  return fs::exists(folder / name, ignored);
}

Status writeRecord(const RunIdentity &identity, int64_t step, std::optional<LocalTime> templateTime,
                   const fs::path &folder) {
  if (std::error_code error; !fs::create_directory(folder, error))
    return fail("cannot create {}: {}", folder.string(), error.message());
  Json record = {{"format", kStateFormat}, {"step", step}, {"run", identity}};
  if (templateTime)
    record[kTemplateTime] = templateTime->time_since_epoch().count();
  return writeFileAtomically(folder / kRecordFile,
                             record.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

/// Empty if the output has none.
std::string recordIn(const fs::path &output) {
  const Result<std::string> text = readFile(output / kStateFolder / kRecordFile, kMaxJsonFileBytes);
  return text.ok() ? *text : "";
}

Status checkSameRun(const RunIdentity &saved, const RunIdentity &now) {
  // These come first, since a changed setting is often why another is there or not.
  for (const auto &[name, value] : now)
    if (const auto old = saved.find(name); old != saved.end() && old->second != value)
      return fail("{} was {} and is now {}", name, old->second, value);
  for (const auto &[name, value] : now)
    if (!saved.contains(name))
      return fail("{} was not set and is now {}", name, value);
  for (const auto &[name, value] : saved)
    if (!now.contains(name))
      return fail("{} was {} and is now not set", name, value);
  return {};
}

/// Keeps what the user has put in the folder, such as a log, across a save. What is gone by the
/// time that it is reached is no loss.
Status carryOver(const fs::path &from, const fs::path &to) {
  std::error_code error, ignored;
  const fs::directory_iterator entries(from, error);
  if (error && error != std::errc::no_such_file_or_directory)
    return fail("cannot keep {}: {}", from.string(), error.message());
  for (const fs::directory_entry &entry : entries) {
    const fs::path copy = to / entry.path().filename();
    if (fs::exists(copy, ignored))
      continue;
    if (entry.is_symlink(ignored)) {
      fs::copy_symlink(entry, copy, error);
    } else if (entry.is_directory(ignored)) {
      if (fs::create_directory(copy, error))
        LLMC_TRY(carryOver(entry, copy));
    } else {
      // With a link, a program that has the file or the pipe open goes on using it.
      fs::create_hard_link(entry, copy, error);
      if (error)
        fs::copy_file(entry, copy, error);
    }
    if (error && error != std::errc::no_such_file_or_directory)
      return fail("cannot keep {}: {}", entry.path().string(), error.message());
  }
  return {};
}

/// A run that is killed during a save leaves NAME.PID-N.partial, which is as large as a save. The
/// output's lock shows that no writer is left; its number may be that of another host's process.
void removeUnfinishedSaves(const fs::path &output) {
  std::error_code ignored;
  const fs::path folder = resolvePath(output);
  const std::string stem = folder.filename().string() + ".";
  for (const fs::directory_entry &entry : fs::directory_iterator(folder.parent_path(), ignored)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with(stem) || !name.ends_with(".partial"))
      continue;
    pid_t writer = 0;
    const char *end = std::from_chars(&name[stem.size()], name.data() + name.size(), writer).ptr;
    if (writer > 0 && *end == '-')
      fs::remove_all(entry.path(), ignored);
  }
}

} // namespace

Result<OutputFolder> OutputFolder::open(const fs::path &path, ExistingOutput existing,
                                        std::span<const fs::path> inputs, const Ranks &ranks) {
  OutputFolder folder(path);
  if (ranks.leads())
    LLMC_TRY(folder.claim(existing, inputs));
  const int64_t step = ranks.reduced(ranks.all(), Reduction::Max, folder.savedStep_.value_or(-1));
  if (step >= 0 && !ranks.leads()) {
    LLMC_TRY(folder.readRecord().within("to resume, every host needs the output folder"));
    if (folder.savedStep_ != step)
      return fail("cannot resume {}: rank 0 finds step {} there, but rank {} finds another",
                  path.string(), step, ranks.rank());
  }
  return folder;
}

Status OutputFolder::claim(ExistingOutput existing, std::span<const fs::path> inputs) {
  if (path_.empty())
    return fail("the output's name is empty");
  for (const fs::path &input : inputs)
    if (!input.empty() && liesWithin(input, path_))
      return fail(
          "{} cannot be the output: a save replaces the whole folder, and this run needs {}",
          path_.string(), input.string());
  LLMC_ASSIGN(OutputLock lock, OutputLock::acquire(path_));
  lock_.emplace(std::move(lock));
  knownRecord_ = recordIn(path_);
  LLMC_TRY(admit(existing));
  if (existing == ExistingOutput::Resume)
    removeUnfinishedSaves(path_);
  // A folder that cannot be written is found now, and not after hours of training.
  return StagedFolder::create(path_).status();
}

Status OutputFolder::admit(ExistingOutput existing) {
  std::error_code ignored;
  const std::string name = path_.string();
  if (!fs::exists(path_, ignored))
    return {};
  if (!fs::is_directory(path_, ignored))
    return fail("{} is a file, and the output is a folder; choose another name", name);
  if (fs::is_empty(path_, ignored))
    return {};

  const bool resumable = holds(path_, kStateFolder);
  if (existing == ExistingOutput::Resume)
    return resumable ? readRecord()
                     : fail("{} has no {}, so it cannot be resumed", name, kStateFolder);
  LLMC_ASSIGN(const std::string module, readSavedModule(path_));
  if (!resumable && module.empty() && !holds(path_, "config.json") &&
      !holds(path_, kAdapterConfigFile))
    return fail("{} is not empty and holds no model or adapter, so it is never replaced; choose "
                "another folder",
                name);
  if (existing == ExistingOutput::Refuse)
    return fail("{} exists; pass {}--overwrite to replace it", name,
                resumable ? "--resume to go on from it, or " : "");
  replacesOtherRun_ = true;
  return {};
}

Status OutputFolder::readRecord() {
  const fs::path file = path_ / kStateFolder / kRecordFile;
  LLMC_ASSIGN(const Json record, readJsonFile(file));
  const auto count = [&](const char *key) -> int64_t {
    return record.contains(key) && record[key].is_number_integer() ? record[key].get<int64_t>()
                                                                   : -1;
  };
  if (count("format") > kStateFormat)
    return fail("{} has format version {}, newer than the {} that llmc {} reads; upgrade llmc",
                file.string(), count("format"), kStateFormat, LLMC_VERSION);
  const bool whole = count("format") >= 1 && count("step") >= 0 && record.contains("run") &&
                     record["run"].is_object() &&
                     std::ranges::all_of(record["run"], &Json::is_string);
  if (!whole)
    return fail("{} is not the record of a training run", file.string());
  savedStep_ = count("step");
  savedIdentity_ = record["run"].get<RunIdentity>();
  if (count(kTemplateTime) >= 0)
    templateTime_ = LocalTime(LocalTime::duration(count(kTemplateTime)));
  // The run can go on without them.
  if (Result<Json> losses = readJsonFile(path_ / kStateFolder / kLossesFile);
      losses.ok() && losses->is_object())
    curve_ = {LossSeries::fromJson((*losses)["training"]),
              LossSeries::fromJson((*losses)["held_out"])};
  return {};
}

Status OutputFolder::drawCurve() const {
  if (curve_.training.points().empty())
    return {};
  const fs::path folder = resolvePath(path_), page = fs::path(folder).concat(".loss.html");
  if (std::error_code ignored; fs::exists(fs::symlink_status(page, ignored))) {
    const Result<std::string> old =
        fs::is_regular_file(page, ignored) ? readFile(page, kMaxJsonFileBytes) : std::string();
    if (!old.ok() || !LossCurve::isPage(*old))
      return fail("{} is something else, and is never replaced", page.string());
  }
  return writeFileAtomically(page, curve_.page(folder.filename().string()));
}

LocalTime OutputFolder::templateTime() {
  if (!templateTime_)
    templateTime_ = localNow();
  return *templateTime_;
}

std::string OutputFolder::savedSetting(const std::string &name) const {
  const auto saved = savedIdentity_.find(name);
  return saved == savedIdentity_.end() ? "" : saved->second;
}

Status OutputFolder::restore(Executor &executor, const RunIdentity &identity) const {
  LLMC_TRY(checkSameRun(savedIdentity_, identity).within("cannot resume " + path_.string()));
  return loadOptimizerState(executor, path_ / kStateFolder / kArraysFile);
}

Status OutputFolder::save(Executor &executor, const LoraSettings &lora, const RunIdentity &identity,
                          int64_t step, const std::function<void(const std::string &)> &warn) {
  LLMC_ASSIGN(const HeldModel held, settledModel(executor));
  // Later saves would only repeat the warnings of the first.
  const TrainedModel model{held, executor.checkpointFolder(), savedStep_ ? nullptr : warn};
  const auto write = [&](const fs::path &folder) {
    LLMC_TRY(model.artifact.training.kind == TrainingKind::Lora ? saveAdapter(model, lora, folder)
                                                                : saveCheckpoint(model, folder));
    if (model.writes()) {
      LLMC_TRY(writeOwnTextFiles(text_, folder));
      LLMC_TRY(writeRecord(identity, step, templateTime_, folder / kStateFolder));
      const Json losses = {{"training", curve_.training.toJson()},
                           {"held_out", curve_.heldOut.toJson()}};
      LLMC_TRY(writeFileAtomically(folder / kStateFolder / kLossesFile, losses.dump() + "\n"));
    }
    return saveOptimizerState(model, folder / kStateFolder / kArraysFile);
  };
  LLMC_TRY(model.writes() ? publish(write) : write({}));
  executor.ranks().barrier(executor.ranks().all());
  savedStep_ = step;
  return {};
}

Status OutputFolder::publish(const std::function<Status(const fs::path &)> &write) {
  // A lock does not reach every host of every file system.
  if (const std::string record = recordIn(path_); !record.empty() && record != knownRecord_)
    return fail("another run has written {} since this one began", path_.string());
  LLMC_ASSIGN(const auto staged, StagedFolder::create(path_));
  LLMC_TRY(write(staged->path()));
  const bool savesModule = holds(staged->path(), kModuleFile);
  if (!replacesOtherRun_)
    LLMC_TRY(carryOver(path_, staged->path()));
  // A config from an earlier save would be read in the module's place, and is another model's.
  if (std::error_code ignored; savesModule)
    fs::remove(staged->path() / "config.json", ignored);
  knownRecord_ = recordIn(staged->path());
  LLMC_TRY(staged->commit());
  replacesOtherRun_ = false;
  return {};
}

} // namespace llmc
