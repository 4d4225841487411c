#include "tools/cli/terminal/LineEditor.h"

#include <histedit.h>
#include <langinfo.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <clocale>

namespace llmc {

struct LineEditor::State {
  EditLine *editor = nullptr;
  History *lines = nullptr;
  std::string prompt;
  bool wasDropped = false;

  static State &of(EditLine *editor) {
    State *state = nullptr;
    el_get(editor, EL_CLIENTDATA, &state);
    return *state;
  }
};

LineEditor::LineEditor() : state_(std::make_unique<State>()) {
  // libedit drops the bytes that its locale cannot decode, and models read UTF-8.
  std::setlocale(LC_CTYPE, "");
  if (std::string_view(nl_langinfo(CODESET)) != "UTF-8")
    std::setlocale(LC_CTYPE, "C.UTF-8");
  state_->editor = el_init("llmc", stdin, stderr, stderr);
  state_->lines = history_init();
  HistEvent ignored;
  history(state_->lines, &ignored, H_SETSIZE, 1000);
  el_set(state_->editor, EL_EDITOR, "emacs");
  el_set(state_->editor, EL_SIGNAL, 1);
  el_set(state_->editor, EL_HIST, history, state_->lines);
  el_set(state_->editor, EL_CLIENTDATA, state_.get());
  el_set(
      state_->editor, EL_PROMPT, +[](EditLine *editor) { return State::of(editor).prompt.data(); });
  // Here Ctrl-C is a key. As a signal, it would be lost if it came between two reads.
  el_set(state_->editor, EL_SETTY, "-d", "-intr", nullptr);
  el_set(
      state_->editor, EL_ADDFN, "drop-line", "",
      +[](EditLine *editor, int /*key*/) -> unsigned char {
        State::of(editor).wasDropped = true;
        return CC_EOF;
      });
  el_set(state_->editor, EL_BIND, "^I", "ed-insert", nullptr);
  el_set(state_->editor, EL_BIND, "^C", "drop-line", nullptr);
}

LineEditor::~LineEditor() {
  el_end(state_->editor);
  history_end(state_->lines);
}

std::optional<std::string> LineEditor::read(std::string prompt) {
  state_->prompt = std::move(prompt);
  int count = 0;
  state_->wasDropped = false;
  const char *typed = el_gets(state_->editor, &count);
  if (!typed) {
    state_->wasDropped |= count < 0 && errno == EINTR;
    std::fputc('\n', stderr);
    return std::nullopt;
  }
  std::string line = typed;
  line.erase(line.find_last_not_of("\r\n") + 1);
  if (HistEvent ignored; !line.empty())
    history(state_->lines, &ignored, H_ENTER, line.c_str());
  return line;
}

bool LineEditor::hasMore() {
  int bytes = 0;
  return ioctl(STDIN_FILENO, FIONREAD, &bytes) == 0 && bytes > 0;
}

bool LineEditor::wasDropped() const { return state_->wasDropped; }

} // namespace llmc
