#include "tools/cli/terminal/Output.h"

#include "runtime/base/Json.h"
#include "runtime/base/Printable.h"

#include <cerrno>
#include <cstdio>
#include <cstring>

namespace llmc {
namespace {

int firstWriteError = 0;
bool silenced = false;

void printDiagnostic(std::string_view kind, std::string_view message) {
  if (silenced)
    return;
  const std::string line = printableLine(fmt::format("{}: {}", kind, message)) + "\n";
  std::fwrite(line.data(), 1, line.size(), stderr);
}

} // namespace

void silenceOutput(bool silent) { silenced = silent; }

bool outputIsSilenced() { return silenced; }

void printResult(std::string_view text) { printVerbatim(printable(text, "\n")); }

void printVerbatim(std::string_view text) {
  if (silenced || outputIsLost())
    return;
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
  if (std::ferror(stdout))
    firstWriteError = errno != 0 ? errno : EIO;
}

bool outputIsLost() { return firstWriteError != 0; }

Status finishOutput() {
  printVerbatim("");
  if (firstWriteError == 0 || firstWriteError == EPIPE)
    return {};
  return fail("cannot write the output: {}", std::strerror(firstWriteError));
}

void printError(std::string_view message, std::string_view details) {
  printDiagnostic("error", message);
  if (!silenced)
    std::fwrite(details.data(), 1, details.size(), stderr);
}

void printWarning(const std::string &message) { printDiagnostic("warning", message); }

void printNote(std::string_view message) { printDiagnostic("note", message); }

std::string jsonString(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string formatFlopsRate(double flopsPerSecond, double peak) {
  const double teraflops = flopsPerSecond / 1e12;
  return (teraflops < 100 ? fmt::format("{:.3g} TFLOP/s", teraflops)
                          : fmt::format("{:.0f} TFLOP/s", teraflops)) +
         (peak > 0 && flopsPerSecond <= peak
              ? fmt::format(", {:.1f}% MFU", 100 * flopsPerSecond / peak)
              : "");
}

} // namespace llmc
