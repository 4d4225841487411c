#include "runtime/device/Binding.h"

namespace llmc {
namespace {

Result<uint64_t> valueOf(Device &device, const Argument &argument,
                         const DispatchAddresses &addresses) {
  switch (argument.kind) {
  case Argument::Kind::Operand:
    return addresses.operands[argument.value];
  case Argument::Kind::Scratch:
    return addresses.scratch + argument.value;
  case Argument::Kind::Counters:
    return addresses.counters + argument.value;
  case Argument::Kind::Function:
    return device.functionAddress(argument.function);
  case Argument::Kind::Bits:
  case Argument::Kind::Size:
    break;
  }
  return static_cast<uint64_t>(argument.value);
}

} // namespace

Status bindVariant(Device &device, const Variant &variant, const DispatchAddresses &addresses,
                   const SymbolValues &sizes, std::vector<BoundCommand> &commands) {
  for (const Launch &launch : variant.launches) {
    BoundCommand command{.launch = &launch};
    for (const Argument &argument : launch.arguments) {
      LLMC_ASSIGN(const uint64_t word, valueOf(device, argument, addresses));
      command.arguments.push_back(word);
    }
    resize(command, sizes);
    commands.push_back(std::move(command));
  }
  return {};
}

void resize(BoundCommand &command, const SymbolValues &sizes) {
  const Launch &launch = *command.launch;
  for (size_t axis = 0; axis < command.grid.size(); ++axis)
    command.grid[axis] = launch.grid[axis].evaluate(sizes);
  for (size_t index = 0; index < launch.arguments.size(); ++index)
    if (launch.arguments[index].kind == Argument::Kind::Size)
      command.arguments[index] = launch.arguments[index].extent.evaluate(sizes);
}

} // namespace llmc
