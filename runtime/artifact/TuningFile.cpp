#include "runtime/artifact/TuningFile.h"

#include "kernels/abi/Routine.h"
#include "runtime/base/CacheFolder.h"
#include "runtime/base/Files.h"
#include "runtime/base/Json.h"
#include "runtime/base/Printable.h"

namespace llmc {
namespace {

constexpr char kVersionKey[] = "llmc_tuning";
constexpr int kVersion = 1;

/// Null if `object` is no object, or lacks it.
const Json &member(const Json &object, const char *key) {
  static const Json kAbsent;
  return object.contains(key) ? object[key] : kAbsent;
}

Result<std::string> readText(const Json &object, const char *key) {
  if (!member(object, key).is_string())
    return fail("\"{}\" must be a string", key);
  return object[key].get<std::string>();
}

Result<int64_t> readInteger(const Json &object, const char *key) {
  if (!member(object, key).is_number_integer())
    return fail("\"{}\" must be an integer", key);
  return object[key].get<int64_t>();
}

Result<TuningRecord> readRecord(const Json &stored) {
  TuningRecord record;
  LLMC_ASSIGN(record.architecture, readText(stored, "architecture"));
  LLMC_ASSIGN(record.kernels, readText(stored, "kernels"));
  LLMC_ASSIGN(record.problem, readText(stored, "problem"));
  LLMC_ASSIGN(record.device, readText(stored, "device"));
  if (!member(stored, "choices").is_array())
    return fail("\"choices\" must be a list");
  for (const Json &choice : stored["choices"]) {
    LLMC_ASSIGN(const std::string name, readText(choice, "name"));
    LLMC_ASSIGN(const int64_t value, readInteger(choice, "value"));
    LLMC_ASSIGN(const int64_t lastRow, member(choice, "last_row").is_null()
                                           ? kUnbounded
                                           : readInteger(choice, "last_row"));
    record.answers[{name, lastRow}] = value;
  }
  return record;
}

} // namespace

std::filesystem::path defaultTuningFile() {
  return cacheFolder().empty() ? "" : cacheFolder() / "tuning.json";
}

Result<std::vector<TuningRecord>> readTuningFile(const std::filesystem::path &path) {
  LLMC_ASSIGN(const Json file, readJsonFile(path));
  const Json &version = member(file, kVersionKey);
  if (version.is_number_integer() && version != kVersion)
    return fail("{} is a tuning file of version {}, and this llmc reads version {}", path.string(),
                version.dump(), kVersion);
  if (version != kVersion || !member(file, "records").is_array())
    return fail("{} is not a file that `llmc tune` wrote", path.string());
  std::vector<TuningRecord> records;
  for (const Json &stored : file["records"]) {
    const std::string place = fmt::format("{}: record {}", path.string(), records.size() + 1);
    LLMC_ASSIGN(TuningRecord record, readRecord(stored).within(place));
    records.push_back(std::move(record));
  }
  return records;
}

Status writeTuningFile(const std::filesystem::path &path,
                       const std::vector<TuningRecord> &records) {
  // A line for each record keeps a file under version control easy to compare.
  std::string lines;
  for (const TuningRecord &record : records) {
    Json choices = Json::array();
    for (const auto &[key, value] : record.answers)
      choices.push_back({{"name", key.first},
                         {"last_row", key.second == kUnbounded ? Json() : Json(key.second)},
                         {"value", value}});
    const Json stored = {{"architecture", record.architecture},
                         {"kernels", record.kernels},
                         {"problem", record.problem},
                         {"device", record.device},
                         {"choices", choices}};
    lines += (lines.empty() ? "\n" : ",\n") +
             printableJson(stored.dump(-1, ' ', false, Json::error_handler_t::replace));
  }
  return writeFileAtomically(
      path, fmt::format("{{\"{}\": {}, \"records\": [{}\n]}}\n", kVersionKey, kVersion, lines));
}

void addRecord(std::vector<TuningRecord> &records, TuningRecord record) {
  const auto isReplaced = [&](const TuningRecord &old) {
    return old.architecture == record.architecture && old.problem == record.problem;
  };
  for (const TuningRecord &old : records)
    if (isReplaced(old) && old.kernels == record.kernels && old.device == record.device)
      record.answers.insert(old.answers.begin(), old.answers.end());
  std::erase_if(records, isReplaced);
  records.push_back(std::move(record));
}

} // namespace llmc
