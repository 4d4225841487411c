// What a device's memory and a step's time are made of.
#include "compiler/Cost/Report/Summary.h"

namespace llmc::cost {
namespace {

std::vector<Portion> withoutZeros(std::vector<Portion> portions) {
  std::erase_if(portions, [](const Portion &each) { return each.amount <= 0; });
  return portions;
}

} // namespace

std::vector<Portion> portionsOfDeviceMemory(const Report &report) {
  const Memory &memory = report.memory;
  const auto portion = [](std::string_view name, Count bytes) {
    return Portion{name, static_cast<double>(bytes)};
  };
  std::vector portions = {portion("weights", memory.weights),
                          portion("gradients", memory.gradients),
                          portion("optimizer state", memory.optimizer)};
  if (report.offloading)
    portions = {portion("model data", report.offloading->modelBytes)};
  portions.insert(portions.end(),
                  {portion("KV cache", memory.cache), portion("activations", memory.activations)});
  return withoutZeros(std::move(portions));
}

std::vector<Portion> portionsOfTime(const Report &report) {
  const StepTime time = report.ceiling();
  return withoutZeros({{"kernels", time.kernels},
                       {"collectives", time.collectives},
                       {"pipeline bubble", time.bubble},
                       {"optimizer", time.optimizer},
                       {"offloading", time.offloading}});
}

} // namespace llmc::cost
