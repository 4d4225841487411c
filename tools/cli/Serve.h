// `llmc serve`: the model behind OpenAI's API.
#pragma once

#include "tools/cli/Loading.h"

namespace llmc {

struct ServeOptions {
  ModelOptions model;
  std::string host = "127.0.0.1";
  int port = 8000;
  std::string name, keyFile, templateFile;
  std::vector<std::string> hosts, origins;
  int64_t maxQueue = 1024;
  SettingFlags settings;
};

Status serve(const ServeOptions &options);

} // namespace llmc
