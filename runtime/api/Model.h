// What stands behind the C API's handle of a model.
#pragma once

#include "runtime/api/llmc.h"
#include "runtime/engine/Engine.h"
#include "runtime/executor/Executor.h"
#include "runtime/model/RequestParser.h"

#include <mutex>

struct llmc_model {
  std::unique_ptr<llmc::Executor> executor;
  std::unique_ptr<llmc::Engine> engine;
  std::unique_ptr<llmc::RequestParser> parser;

  // These do not change after loading, so any thread may read them without the lock.
  llmc::GenerationSettings defaults;
  std::vector<const char *> defaultStops; ///< Point into `defaults`.
  llmc_model_info info;

  /// Recursive, so that a call from a callback gets as far as finding `running` set.
  std::recursive_mutex mutex;
  bool running = false;
};
