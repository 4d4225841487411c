// Where `-o` sends a command's result. An empty path is stdout, and so is "-".
#pragma once

#include "runtime/base/Status.h"

namespace llmc {

/// The file that `output` names, or an empty string for stdout.
inline std::string fileOf(const std::string &output) { return output == "-" ? "" : output; }

/// Refuses to write over the input, or over a file of the checkpoint's kind.
Status checkOutput(const std::string &output, const std::string &input);

/// A file is written whole or not at all.
Status writeOutput(const std::string &output, std::string_view contents);

} // namespace llmc
