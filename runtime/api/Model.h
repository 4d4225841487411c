// What stands behind the C API's handle of a model.
#pragma once

#include "runtime/api/llmc.h"
#include "runtime/model/Model.h"

struct llmc_model {
  // Nothing here changes after loading.
  std::unique_ptr<llmc::Model> loaded;
  std::vector<const char *> defaultStops; ///< Point into its defaults.
  llmc_model_info info;
};
