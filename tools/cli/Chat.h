// `llmc chat`: a conversation in the terminal.
#pragma once

#include "tools/cli/Loading.h"

namespace llmc {

struct ChatCommandOptions {
  ModelOptions model;
  std::optional<std::string> system;
  std::string templateFile;
  SettingFlags settings;
};

Status chat(const ChatCommandOptions &options);

} // namespace llmc
