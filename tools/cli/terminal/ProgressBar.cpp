#include "tools/cli/terminal/ProgressBar.h"

#include "runtime/base/Printable.h"
#include "runtime/base/Quantities.h"
#include "tools/cli/terminal/Output.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <sys/ioctl.h>
#include <unistd.h>

namespace llmc {
namespace {

constexpr double kQuietSeconds = 0.3, kSecondsBetweenDrawings = 0.1;
constexpr int kBarColumns = 24;

bool stderrIsTerminal() {
  const char *kind = std::getenv("TERM");
  return !outputIsSilenced() && isatty(STDERR_FILENO) &&
         !(kind && std::string_view(kind) == "dumb");
}

size_t terminalColumns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

} // namespace

ProgressBar::ProgressBar(std::string label, Unit unit)
    : label_(std::move(label)), unit_(unit), onTerminal_(stderrIsTerminal()) {}

void ProgressBar::update(int64_t done, int64_t total, std::string_view detail) {
  if (!onTerminal_)
    return;
  const double elapsed = sinceStart_.seconds();
  if (elapsed < kQuietSeconds || (visible_ && sinceDrawing_.seconds() < kSecondsBetweenDrawings))
    return;

  const auto amount = [&](int64_t count) {
    return unit_ == Unit::Bytes ? describeBytes(count) : std::to_string(count);
  };
  std::string line = label_ + " ";
  if (total > 0) {
    const double share = std::clamp(static_cast<double>(done) / total, 0.0, 1.0);
    const int columns = detail.empty() ? kBarColumns : kBarColumns / 2;
    line += fmt::format("[{:<{}}] {} of {}", std::string(share * columns, '#'), columns,
                        amount(done), amount(total));
    if (!detail.empty())
      line.append(", ").append(detail);
    if (done > doneBefore_) {
      const auto left =
          static_cast<int64_t>(elapsed * std::max<int64_t>(total - done, 0) / (done - doneBefore_));
      line += fmt::format(", {}:{:02} left", left / 60, left % 60);
    }
  } else {
    line += amount(done);
  }
  // A line that wrapped could not be drawn over.
  line.resize(std::min(line.size(), terminalColumns() - 1));
  std::fprintf(stderr, "\r%s\x1b[K", printable(line).c_str());
  visible_ = true;
  sinceDrawing_ = {};
}

void ProgressBar::clear() {
  if (visible_)
    std::fputs("\r\x1b[K", stderr);
  visible_ = false;
}

} // namespace llmc
