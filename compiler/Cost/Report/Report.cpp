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

StepTime Report::ceiling() const {
  struct Waits {
    double inPasses = 0, inUpdate = 0, beside = 0;
  };
  std::vector<Waits> waits(stages.size());
  for (const Exchange &each : exchanges) {
    Waits &own = waits[each.stage];
    (each.overlapped ? own.beside : each.inUpdate ? own.inUpdate : own.inPasses) += each.seconds;
  }

  StepTime time;
  double allStages = 0, updateWait = 0;
  for (size_t index = 0; index < stages.size(); ++index) {
    const double kernels = stages[index].kernelSeconds, optimizer = stages[index].optimizerSeconds;
    const auto &[inPasses, inUpdate, beside] = waits[index];
    const double collectives = std::max(inPasses, beside - kernels - optimizer - inUpdate);
    allStages += kernels + collectives;
    if (kernels + collectives > time.kernels + time.collectives)
      std::tie(time.kernels, time.collectives) = std::pair(kernels, collectives);
    if (optimizer + inUpdate > time.optimizer + updateWait)
      std::tie(time.optimizer, updateWait) = std::pair(optimizer, inUpdate);
  }
  // The slowest stage waits while one step passes through the others. In decoding, the sequences'
  // next tokens fill that gap if there are enough of them.
  const double slowest = time.kernels + time.collectives, count = static_cast<double>(steps);
  time.bubble = scenario.phase == Phase::Decode ? std::max(allStages / count - slowest, 0.0)
                                                : (allStages - slowest) / count;
  time.collectives += updateWait;
  if (offloading && time.kernels > 0)
    time.offloading =
        std::max({offloading->linkSeconds, offloading->hostSeconds, time.total()}) - time.total();
  return time;
}

double Report::likelySeconds() const {
  const StepTime least = ceiling();
  const double resident = (least.total() - least.offloading) / scenario.efficiency;
  if (!offloading || resident == 0)
    return resident;
  const double eachLater = std::max(resident, offloading->linkSeconds) / static_cast<double>(steps);
  return std::max({resident, least.total(),
                   offloading->predictedSeconds + eachLater * static_cast<double>(steps - 1)});
}

Count Report::deviceBytes() const {
  return offloading ? offloading->modelBytes + memory.cache + memory.activations : memory.total();
}

std::optional<bool> Report::fits() const {
  if (scenario.device.memoryBytes == 0)
    return std::nullopt;
  return deviceBytes() <= Count(scenario.device.memoryBytes);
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
