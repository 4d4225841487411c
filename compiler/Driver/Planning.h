// What the driver's own choices are made for. This header includes no MLIR.
#pragma once

#include "runtime/base/Status.h"

#include <cstdint>
#include <functional>

namespace llmc {

/// The layout that leaves the choice to the driver.
inline constexpr std::string_view kAutoLayout = "auto";

/// What the user says of the device. An empty name or a zero says nothing.
struct StatedDevice {
  std::string name; ///< Of a datasheet.
  int64_t capacityBytes = 0;
  double peakTeraflops = 0, peakGigabytesPerSecond = 0;
  double peerGigabytesPerSecond = 0, peerMicroseconds = 0;
};

struct Planning {
  using Listener = std::function<void(const std::string &)>;

  StatedDevice device;
  bool choosesRecomputation = false;
  /// The free memory of the device that will run the model. Asked only if no size is stated.
  std::function<Result<int64_t>()> freeBytes = []() -> Result<int64_t> {
    return fail("the device's memory is not known");
  };
  /// Each hears single lines. `tell` hears what was chosen.
  Listener tell = [](const std::string &) {}, warn = tell;
};

} // namespace llmc
