#include "compiler/Driver/PlannedDevice.h"
#include "compiler/Pipeline/Placement.h"
#include "kernels/abi/Routine.h"
#include "tools/cli/terminal/Output.h"
#include "tools/llmc/commands/PlanReport.h"
#include "tools/llmc/commands/Question.h"

namespace llmc {
namespace {

/// A usual server has about so much host memory for each byte of its GPUs'.
constexpr int64_t kHostBytesPerDeviceByte = 3;

Result<PlanAnswer> answer(Session &session, const PlanCommand &command) {
  FlopsCommand asked = command.question;
  if (asked.phase.empty() && asked.compile.train.empty())
    asked.phase = cost::nameOf(cost::Phase::Decode);
  asked.batch = asked.batch > 0 ? asked.batch : asked.devices;
  // A layout is no idle flag here, though the mesh that is given may have one rank.
  const std::string layout = std::exchange(asked.compile.layout, {});
  LLMC_ASSIGN(Question question, readQuestion(session, asked));
  auto &[module, flags, options, scenario] = question;
  options.layout = layout == kAutoLayout ? "" : layout;
  LLMC_TRY(checkBatch(scenario, options, asked.devices));
  scenario.device = limitsForRanking(flags.device, options);
  if (int64_t &capacity = scenario.device.memoryBytes; boundsAllMemory(options.placement))
    capacity = std::min(options.placement.budgetBytes, capacity > 0 ? capacity : kUnbounded);
  if (const cost::DeviceLimits known = limitsOf(flags.device, options);
      !known.roofline.isKnown() || known.interconnect.bytesPerSecond == 0)
    printNote(fmt::format("assuming --peak-tflops {:g} --peak-bandwidth {:g} --peer-bandwidth {:g}",
                          scenario.device.roofline.flopsPerSecond / 1e12,
                          scenario.device.roofline.bytesPerSecond / 1e9,
                          scenario.device.interconnect.bytesPerSecond / 1e9));
  if (options.target.isCuda() && flags.dataType.empty() &&
      options.dataType == nameOf(DataType::F32))
    printNote("the model is in f32, which leaves the tensor cores idle; try --dtype bf16");
  // The CPU offloads to a file.
  const int64_t usualHostBytes =
      options.target.isCuda() ? kHostBytesPerDeviceByte * scenario.device.memoryBytes : 0;
  return searchPlans(
      *module,
      {.scenario = scenario,
       .options = options,
       .choosesRecomputation = flags.recompute.empty() || flags.recompute == "auto",
       .mayQuantize = flags.quantize.empty() && !llvm::is_contained(flags.flags, "--quantize=none"),
       .mayOffload = options.placement.policy == PlacementPolicy::Auto,
       .hostBytes = command.hostBytes > 0            ? command.hostBytes
                    : options.placement.mayOffload() ? 0
                                                     : usualHostBytes});
}

} // namespace

Status PlanCommand::run() const {
  Session session;
  const Result<PlanAnswer> found = answer(session, *this);
  LLMC_TRY(session.explain(found.status()));
  printResult(question.format == "json" ? writePlanJson(*found, *this)
                                        : writePlanTable(*found, *this));
  return {};
}

} // namespace llmc
