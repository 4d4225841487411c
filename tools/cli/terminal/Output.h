// Results go to stdout, and everything else to stderr.
#pragma once

#include "runtime/base/Status.h"

#include <cstdint>

namespace llmc {

/// For all ranks of a job but the first. Nothing below, and no progress bar, prints while it holds.
void silenceOutput(bool silent);
bool outputIsSilenced();

/// Writes to stdout at once, with no control character but line breaks. After a failure it writes
/// nothing more.
void printResult(std::string_view text);
/// The same, byte for byte: for a model's answer, or the contents of a file.
void printVerbatim(std::string_view text);
/// True once a result could not be written, so that further work is in vain.
bool outputIsLost();
/// Flushes stdout and says why it was lost. A reader that left early, as `head` does, is no
/// failure.
Status finishOutput();

/// Each prints one line, with no control character.
void printError(std::string_view message, std::string_view details = {});
void printWarning(const std::string &message);
void printNote(std::string_view message);

/// `text` as a JSON string, with any invalid UTF-8 replaced.
std::string jsonString(std::string_view text);
/// Such as "412 TFLOP/s, 41.7% MFU". A peak that is NaN or exceeded leaves out the second part.
std::string formatFlopsRate(double flopsPerSecond, double peak);

} // namespace llmc
