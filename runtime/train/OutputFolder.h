// The folder that a run writes: a model or an adapter, and beside it what resuming needs.
// Each save replaces the whole folder in one step. Every rank makes every call here, but only rank
// 0 writes, and the others need to see the folder only to resume.
#pragma once

#include "runtime/checkpoint/Adapter.h"
#include "runtime/checkpoint/OutputLock.h"
#include "runtime/executor/Executor.h"
#include "runtime/text/TextSource.h"
#include "runtime/text/WallClock.h"
#include "runtime/train/LossCurve.h"

#include <map>

namespace llmc {

/// What must be the same for a run to go on, by the name under which a message shows it.
using RunIdentity = std::map<std::string, std::string>;

enum class ExistingOutput : uint8_t { Refuse, Overwrite, Resume };

class OutputFolder {
public:
  /// Makes sure that `path` may and can be written, and keeps other runs from it for as long as
  /// the result lives. None of `inputs` may lie in it.
  static Result<OutputFolder> open(const std::filesystem::path &path, ExistingOutput existing,
                                   std::span<const std::filesystem::path> inputs,
                                   const Ranks &ranks);

  const std::filesystem::path &path() const { return path_; }
  /// The step that the folder holds of this run, if any.
  std::optional<int64_t> savedStep() const { return savedStep_; }

  /// What the run that is being resumed had under `name`, or nothing.
  std::string savedSetting(const std::string &name) const;

  /// The time at which the run first asked. Saves keep it, so that a template that shows the date
  /// gives the same rows on resuming.
  LocalTime templateTime();

  /// Each save then has the tokenizer and the template that the run used in place of the base's.
  void keepTextFiles(TextSource text) { text_ = std::move(text); }

  /// Saves keep it, so that it covers a resumed run from its start.
  LossCurve &curve() { return curve_; }
  /// Writes it beside the folder, as NAME.loss.html. For rank 0 alone.
  Status drawCurve() const;

  /// Loads the saved step, after checking that it belongs to the same run.
  Status restore(Executor &executor, const RunIdentity &identity) const;
  Status save(Executor &executor, const LoraSettings &lora, const RunIdentity &identity,
              int64_t step, const std::function<void(const std::string &)> &warn);

private:
  explicit OutputFolder(std::filesystem::path path) : path_(std::move(path)) {}
  Status claim(ExistingOutput existing, std::span<const std::filesystem::path> inputs);
  Status admit(ExistingOutput existing);
  Status readRecord();
  Status publish(const std::function<Status(const std::filesystem::path &)> &write);

  std::filesystem::path path_;
  TextSource text_;
  std::optional<OutputLock> lock_; ///< On rank 0.
  std::string knownRecord_;        ///< The text of the record that this run found or last wrote.
  bool replacesOtherRun_ = false;  ///< Until the first save.
  std::optional<int64_t> savedStep_;
  RunIdentity savedIdentity_;
  std::optional<LocalTime> templateTime_;
  LossCurve curve_;
};

} // namespace llmc
