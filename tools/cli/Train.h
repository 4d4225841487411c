// `llmc train`: fine-tunes or pre-trains, and writes a folder that transformers or PEFT loads.
#pragma once

#include "runtime/model/RequestParser.h"
#include "runtime/train/Trainer.h"
#include "tools/cli/Loading.h"

namespace llmc {

struct TrainOptions {
  ModelOptions model; ///< Its adapter is where training starts from.
  std::vector<std::string> data, evalData;
  DataFormat dataFormat = DataFormat::Unstated;
  ColumnMap columns;
  int64_t showRows = 0; ///< Above 0, it prints so many and trains nothing.
  std::string output;
  ChatOptions chat;
  std::string templateFile;
  int64_t sequenceLength = 0; ///< 0 is the artifact's limit.
  bool skipLongRows = false;
  TrainingSettings settings;
  Intervals intervals;
  bool resume = false, overwrite = false;
  bool json = false;
};

/// After SIGINT, SIGTERM, SIGHUP or SIGUSR1 it saves, and then lets that signal end the process.
Status train(const TrainOptions &options);

} // namespace llmc
