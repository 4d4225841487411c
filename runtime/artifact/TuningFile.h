// The file in which `llmc tune` leaves its winners for later compiles.
#pragma once

#include "runtime/base/Status.h"

#include <filesystem>
#include <map>
#include <vector>

namespace llmc {

/// What was measured for one problem. The first three members must all match for it to be used.
struct TuningRecord {
  std::string architecture;
  std::string kernels; ///< A kernelFingerprint().
  std::string problem;
  std::string device; ///< For people.
  /// By a choice's name and last row.
  std::map<std::pair<std::string, int64_t>, int64_t> answers;
  bool operator==(const TuningRecord &) const = default;
};

/// In the cache folder. Empty if there is none.
std::filesystem::path defaultTuningFile();

Result<std::vector<TuningRecord>> readTuningFile(const std::filesystem::path &path);
Status writeTuningFile(const std::filesystem::path &path, const std::vector<TuningRecord> &records);

/// Replaces any record of the same architecture and problem. If that was for the same kernels and
/// device, its answers to other choices are kept.
void addRecord(std::vector<TuningRecord> &records, TuningRecord record);

} // namespace llmc
