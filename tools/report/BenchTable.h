// The two forms in which `llmc bench` prints its figures, for serving and for training alike.
#pragma once

#include "runtime/base/Json.h"
#include "runtime/base/Printable.h"

namespace llmc {

/// A figure that could not be measured is NaN, which JSON prints as null.
using BenchFigures = nlohmann::ordered_json;

inline std::string formatJsonLine(const BenchFigures &figures) {
  return printableJson(figures.dump(-1, ' ', false, BenchFigures::error_handler_t::replace)) + "\n";
}

/// Labelled rows, which start with the model and the device.
class BenchTable {
public:
  /// Borrows `figures`.
  explicit BenchTable(const BenchFigures &figures) : figures_(figures) {
    add("model", fmt::format("{}, {}{}", text("model"), text("dtype"),
                             flag("random_weights") ? ", random weights" : ""));
    add("device", count("ranks") == 1
                      ? text("device")
                      : fmt::format("{} ranks, each {}", count("ranks"), text("device")));
  }

  std::string text(const char *key) const { return figures_[key].get<std::string>(); }
  int64_t count(const char *key) const { return figures_[key].get<int64_t>(); }
  double number(const char *key) const { return figures_[key].get<double>(); }
  bool flag(const char *key) const { return figures_[key].get<bool>(); }

  void add(std::string_view label, const std::string &value) {
    rows_ += fmt::format("{:<11}{}\n", label, printable(value));
  }
  const std::string &rows() const { return rows_; }

private:
  const BenchFigures &figures_;
  std::string rows_;
};

} // namespace llmc
