// The files that the scripts in this folder write.
#pragma once

#include "runtime/base/Json.h"

#include <fstream>

namespace llmc::test {

inline std::filesystem::path textFixture(const std::filesystem::path &name) {
  return "test/runtime/text" / name;
}

template <typename Document = Json>
std::vector<Document> readJsonLines(const std::filesystem::path &path) {
  std::vector<Document> lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);)
    lines.push_back(Document::parse(line));
  return lines;
}

} // namespace llmc::test
