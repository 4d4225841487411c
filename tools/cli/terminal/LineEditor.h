// Reads what a person types, with editing and history.
#pragma once

#include <memory>
#include <optional>
#include <string>

namespace llmc {

/// For a terminal on stdin. It prompts on stderr, and its history is never stored.
class LineEditor {
public:
  LineEditor();
  ~LineEditor();

  /// Nothing after Ctrl-D, or after Ctrl-C, which wasDropped() then tells.
  std::optional<std::string> read(std::string prompt);
  bool wasDropped() const;
  /// Whether more came at once with that line, as when text is pasted.
  static bool hasMore();

private:
  struct State;
  std::unique_ptr<State> state_;
};

} // namespace llmc
