// JSON and CSV, in which counts are exact.
#include "compiler/Cost/Report/Report.h"

#include "runtime/base/Printable.h"
#include "llvm/Support/JSON.h"

#include <cmath>

namespace llmc::cost {
namespace {

struct Field {
  const char *key;
  std::string number; ///< Empty if it is unknown.
};

std::string digitsOf(Count count) { return fmt::format("{}", count); }
std::string ifKnown(double amount) {
  return amount > 0 && std::isfinite(amount) ? fmt::format("{}", amount) : "";
}

std::vector<Field> fieldsOf(const Cost &cost) {
  return {{"parameters", digitsOf(cost.parameters)},
          {"trained_parameters", digitsOf(cost.trainedParameters)},
          {"model_flops", digitsOf(cost.model())},
          {"forward_flops", digitsOf(cost.forward)},
          {"backward_flops", digitsOf(cost.backward)},
          {"executed_flops", digitsOf(cost.executed)},
          {"recomputed_flops", digitsOf(cost.recomputed)},
          {"padding_flops", digitsOf(cost.padding)},
          {"elementwise_flops", digitsOf(cost.elementwise)},
          {"bytes_moved", fmt::format("{:.0f}", cost.bytes)},
          {"arithmetic_intensity", fmt::format("{}", cost.intensity())},
          {"roofline_s", ifKnown(cost.seconds)}};
}

class JsonWriter {
public:
  JsonWriter(const Report &report, llvm::raw_ostream &stream) : report_(report), json_(stream) {}

  void writeAll() {
    json_.object([&] {
      writeScenario();
      numbers(fieldsOf(report_.total()));
      json_.attributeArray("layers", [&] {
        for (const Layer &layer : report_.layers)
          json_.object([&] {
            text("name", layer.name);
            numbers(fieldsOf(sum(layer.parts)));
            writeParts(layer.parts);
          });
      });
      writeParts(report_.parts());
      if (report_.scenario.phase == Phase::Train)
        object("optimizer", fieldsOf(report_.optimizer));
      writeMemory();
      writeSharding();
      json_.attributeObject("formulas", [&] {
        for (const Estimate &estimate : report_.estimates)
          json_.attributeObject(estimate.key, [&] { writeEstimate(estimate); });
      });
      if (const std::optional<Utilization> used = report_.utilization())
        object("measured",
               {{"step_s", ifKnown(report_.scenario.stepSeconds)},
                {"devices", digitsOf(report_.scenario.devices)},
                {"model_tflops_per_device", ifKnown(used->modelFlopsPerSecond / 1e12)},
                {"executed_tflops_per_device", ifKnown(used->executedFlopsPerSecond / 1e12)},
                {"mfu", ifKnown(used->model.value_or(0))},
                {"hfu", ifKnown(used->hardware.value_or(0))}});
    });
  }

private:
  void text(const char *key, llvm::StringRef value) {
    json_.attribute(key, llvm::json::isUTF8(value) ? value.str() : llvm::json::fixUTF8(value));
  }

  void numbers(const std::vector<Field> &fields) {
    for (const Field &field : fields) {
      json_.attributeBegin(field.key);
      json_.rawValue(field.number.empty() ? "null" : field.number);
      json_.attributeEnd();
    }
  }

  void object(llvm::StringRef key, const std::vector<Field> &fields) {
    json_.attributeObject(key, [&] { numbers(fields); });
  }

  void writeScenario() {
    const Scenario &scenario = report_.scenario;
    text("model", report_.modelName);
    text("dtype", report_.dataType);
    if (!report_.quantize.empty())
      text("quantize", report_.quantize);
    text("arch", report_.architecture);
    text("phase", nameOf(scenario.phase));
    if (scenario.phase == Phase::Train) {
      text("train", report_.training);
      json_.attribute("recomputed_layers", report_.recomputedLayers);
    }
    json_.attribute("batch", scenario.batch);
    json_.attribute("seq_len", scenario.length);
    json_.attribute("max_batch", report_.sequencesInFlight);
    json_.attribute("steps", report_.steps);
    text("attention", nameOf(scenario.pairs));
    text("convention", scenario.convention());
    json_.attributeObject("device", [&] {
      text("name", scenario.device.name);
      numbers({{"flops_per_s", ifKnown(scenario.device.roofline.flopsPerSecond)},
               {"bytes_per_s", ifKnown(scenario.device.roofline.bytesPerSecond)},
               {"memory_bytes", ifKnown(scenario.device.memoryBytes)}});
    });
  }

  void writeParts(const Parts &parts) {
    json_.attributeObject("parts", [&] {
      for (const auto &[part, cost] : parts)
        object(nameOf(part), fieldsOf(cost));
    });
  }

  void writeMemory() {
    const Memory &memory = report_.memory;
    json_.attributeObject("memory", [&] {
      numbers({{"weight_bytes", digitsOf(memory.weights)},
               {"cache_bytes", digitsOf(memory.cache)},
               {"activation_bytes", digitsOf(memory.activations)},
               {"gradient_bytes", digitsOf(memory.gradients)},
               {"optimizer_bytes", digitsOf(memory.optimizer)},
               {"total_bytes", digitsOf(memory.total())}});
      json_.attribute("fits", report_.fits());
      json_.attribute("over_step", llvm::json::Array(report_.memoryProfile));
    });
    if (const std::optional<Offloading> &offloading = report_.offloading)
      object("placement", {{"model_bytes_on_device", digitsOf(offloading->modelBytes)},
                           {"store_bytes", digitsOf(offloading->storeBytes)},
                           {"chunk_bytes", digitsOf(offloading->chunkBytes)},
                           {"bytes_to_device", digitsOf(offloading->loadedBytes)},
                           {"bytes_from_device", digitsOf(offloading->writtenBytes)},
                           {"host_updated_parameters", digitsOf(offloading->hostUpdated)},
                           {"streamed_parameters", digitsOf(offloading->streamedUpdated)},
                           {"predicted_step_s", ifKnown(offloading->predictedSeconds)}});
  }

  void writeSharding() {
    text("mesh", report_.mesh.text());
    text("layout", report_.layout);
    numbers({{"replicated_flops", digitsOf(report_.total().replicated())},
             {"collective_bytes", digitsOf(report_.exchangedBytes())},
             {"predicted_step_s", ifKnown(report_.predictedSeconds())},
             {"likely_step_s", ifKnown(report_.likelySeconds())},
             {"efficiency", ifKnown(report_.scenario.efficiency)}});
    const StepTime time = report_.ceiling();
    object("predicted_time", {{"kernels_s", fmt::format("{}", time.kernels)},
                              {"collectives_s", fmt::format("{}", time.collectives)},
                              {"bubble_s", fmt::format("{}", time.bubble)},
                              {"optimizer_s", fmt::format("{}", time.optimizer)},
                              {"offloading_s", fmt::format("{}", time.offloading)}});
    json_.attributeArray("collectives", [&] {
      for (const Exchange &each : report_.exchanges)
        json_.object([&] {
          text("scope", each.scope);
          text("kind", llmc::nameOf(each.kind));
          text("axes", each.axes);
          text("cause", each.cause);
          numbers({{"calls", digitsOf(each.calls)},
                   {"bytes", digitsOf(each.bytes)},
                   {"predicted_s", ifKnown(each.seconds)}});
          json_.attribute("overlapped", each.overlapped);
          json_.attribute("stage", each.stage);
        });
    });
  }

  void writeEstimate(const Estimate &estimate) {
    if (!estimate.flops.ok())
      return text("does_not_apply", estimate.flops.status().message());
    numbers({{"flops", digitsOf(*estimate.flops)},
             {"difference", fmt::format("{}", report_.differenceOf(*estimate.flops))}});
    text("assumes", estimate.assumes);
  }

  const Report &report_;
  llvm::json::OStream json_;
};

/// An apostrophe keeps a spreadsheet from running a name as a formula.
std::string csvText(std::string_view name) {
  const std::string text = printable(name);
  const bool isFormula = llvm::StringRef(text).ltrim().find_first_of("=+-@") == 0;
  std::string cell = isFormula ? "\"'" : "\"";
  for (const char character : text)
    cell.append(character == '"' ? 2 : 1, character);
  return cell + '"';
}

} // namespace

std::string writeJson(const Report &report) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  JsonWriter(report, stream).writeAll();
  return printableJson(text) + "\n";
}

std::string writeCsv(const Report &report) {
  const Scenario &scenario = report.scenario;
  std::string text = "layer,part";
  for (const Field &field : fieldsOf({}))
    text += fmt::format(",{}", field.key);
  text += ",model,phase,batch,seq_len,convention\n";

  const std::string common =
      fmt::format(",{},{},{},{},{}\n", csvText(report.modelName), nameOf(scenario.phase),
                  scenario.batch, scenario.length, csvText(scenario.convention()));
  const auto addRow = [&](std::string_view layer, std::string_view part, const Cost &cost) {
    text += fmt::format("{},{}", csvText(layer), part);
    for (const Field &field : fieldsOf(cost))
      text += "," + field.number;
    text += common;
  };
  for (const Layer &layer : report.layers)
    for (const auto &[part, cost] : layer.parts)
      addRow(layer.name, nameOf(part), cost);
  if (scenario.phase == Phase::Train)
    addRow("optimizer", "optimizer", report.optimizer);
  return text;
}

} // namespace llmc::cost
