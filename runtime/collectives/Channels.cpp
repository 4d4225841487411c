#include "runtime/collectives/Channels.h"

namespace llmc {
namespace {

/// For one row, and with no addresses.
Result<CollectiveCall> callOf(const Launch &launch, const Mesh &mesh) {
  std::vector<uint64_t> arguments;
  arguments.reserve(launch.arguments.size());
  for (const Argument &argument : launch.arguments)
    arguments.push_back(argument.kind == Argument::Kind::Size ? argument.extent.evaluate({})
                                                              : argument.value);
  return CollectiveCall::read(arguments, mesh);
}

Status addChannels(const Artifact &artifact, const Program &program, ChannelUses &uses) {
  for (const Command &command : program.commands) {
    if (command.kind != Command::Kind::Dispatch)
      continue;
    for (const Variant &variant : artifact.routines[command.routine].variants)
      for (const Launch &launch : variant.launches)
        if (isCollective(launch)) {
          LLMC_ASSIGN(const CollectiveCall call, callOf(launch, artifact.mesh));
          uses[{call.axes, command.stream}].insert(call.kind);
        }
  }
  return {};
}

} // namespace

Result<ChannelUses> channelsOf(const Artifact &artifact, Use use) {
  ChannelUses uses;
  if (const AxisSet stages = artifact.mesh.axesNamed(kStageAxis); stages != 0)
    uses[{stages, kBetweenPrograms}].insert(CollectiveKind::Send);
  for (const Program &program : artifact.programs)
    if (useOf(program.phase) == use)
      LLMC_TRY(addChannels(artifact, program, uses));
  return uses;
}

} // namespace llmc
