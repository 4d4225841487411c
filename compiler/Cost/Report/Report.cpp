#include "compiler/Cost/Report/Report.h"

namespace llmc::cost {

Cost &Cost::operator+=(const Cost &other) {
  for (const auto count :
       {&Cost::parameters, &Cost::trainedParameters, &Cost::forward, &Cost::backward,
        &Cost::executed, &Cost::recomputed, &Cost::padding, &Cost::elementwise})
    this->*count += other.*count;
  for (const auto amount : {&Cost::bytes, &Cost::timedFlops, &Cost::seconds, &Cost::memorySeconds})
    this->*amount += other.*amount;
  return *this;
}

Cost sum(const Parts &parts) {
  Cost total;
  for (const auto &[part, cost] : parts)
    total += cost;
  return total;
}

Parts Report::parts() const {
  Parts totals;
  for (const Layer &layer : layers)
    for (const auto &[part, cost] : layer.parts)
      totals[part] += cost;
  return totals;
}

Cost Report::total() const { return sum(parts()) += optimizer; }

Count Report::exchangedBytes() const {
  Count bytes = 0;
  for (const Exchange &each : exchanges)
    bytes += each.bytes;
  return bytes;
}

double Report::predictedSeconds() const {
  double inTurn = total().seconds, beside = 0;
  for (const Exchange &each : exchanges)
    (each.overlapped ? beside : inTurn) += each.seconds;
  return std::max(inTurn, beside);
}

std::optional<bool> Report::fits() const {
  if (scenario.device.memoryBytes == 0)
    return std::nullopt;
  const Count needed =
      offloading ? offloading->modelBytes + memory.cache + memory.activations : memory.total();
  return needed <= Count(scenario.device.memoryBytes);
}

std::optional<Utilization> Report::utilization() const {
  if (scenario.stepSeconds <= 0)
    return std::nullopt;
  const Cost all = total();
  const double deviceSeconds = scenario.stepSeconds * scenario.devices;
  Utilization used{static_cast<double>(all.model()) / deviceSeconds,
                   static_cast<double>(all.executed) / deviceSeconds};
  if (const double peak = scenario.device.roofline.flopsPerSecond; peak > 0) {
    used.model = used.modelFlopsPerSecond / peak;
    used.hardware = used.executedFlopsPerSecond / peak;
  }
  return used;
}

double Report::differenceOf(Count estimate) const {
  const Count walked = total().model();
  return static_cast<double>(static_cast<__int128>(estimate - walked)) /
         static_cast<double>(std::max<Count>(walked, 1));
}

std::string write(const Report &report, Format format) {
  constexpr std::array kWriters = {writeTable, writeJson, writeCsv, writeHtml};
  return kWriters[static_cast<int>(format)](report);
}

} // namespace llmc::cost
