#include "kernels/cuda/plan/CudaSource.h"

#include "kernels/cuda/plan/Nvrtc.h"

#include <fmt/core.h>

namespace llmc {
namespace {

/// The epilogue's own text, and a functor that holds its operands.
std::string epilogueText(const Epilogue &epilogue, bool wide) {
  constexpr std::string_view kPairs = R"(
  LLMC_DEVICE void operator()(int row, int pair, float first, float second) const {
    epilogue(operands, row, pair, first, second);
  })";
  constexpr std::string_view kRuns = R"(
  static constexpr int kLoads = kWideEpilogueLoads;
  template <typename Memory>
  LLMC_DEVICE void operator()(Memory &memory, int row, int run, const float *sums) const {
    wideEpilogue(memory, operands, row, run, sums);
  })";
  return fmt::format(R"(
{}

namespace llmc {{
struct FusedEpilogue {{
  void *operands[{}];{}
}};
}}
)",
                     wide ? epilogue.wideCode : epilogue.code, std::max(epilogue.operandCount, 1),
                     wide ? kRuns : kPairs);
}

} // namespace

std::string_view cudaTypeName(DataType type) {
  return type == DataType::F32 ? "float" : nameOf(type);
}

std::string cudaLiteral(float value) { return fmt::format("{:.8e}F", value); }

void CudaSources::define(const std::string &code) {
  if (!code.empty())
    definitions_ += fmt::format("namespace llmc {{\n{}}}\n", code);
}

Launch CudaSources::add(const CudaKernel &kernel, std::array<Extent, 3> grid,
                        std::vector<Argument> arguments, const Epilogue *epilogue,
                        int firstEpilogueOperand) {
  sources_.push_back(
      fmt::format(R"({}#include "kernels/cuda/{}"
using namespace llmc;
{}
extern "C" __global__ void {} __launch_bounds__({}, {}) {}(const {} arguments) {{
  {}(arguments);
}}
)",
                  kernel.usesHopper ? kUsesHopper : "", kernel.header,
                  definitions_ + (epilogue ? epilogueText(*epilogue, kernel.wideEpilogue) : ""),
                  kernel.attributes, kernel.threads, kernel.residentBlocks, kernel.name,
                  kernel.parameterType, kernel.function));
  if (epilogue) {
    for (int index = 0; index < epilogue->operandCount; ++index)
      arguments.push_back(Argument::operand(firstEpilogueOperand + index));
    if (epilogue->operandCount == 0) // C++ has no empty arrays.
      arguments.push_back(Argument::bits(0));
  }
  return {.name = kernel.name,
          .module = static_cast<int32_t>(sources_.size() - 1),
          .grid = std::move(grid),
          .threads = static_cast<int32_t>(kernel.threads),
          .sharedBytes = static_cast<int32_t>(kernel.sharedBytes),
          .dependent = computeCapability_ >= 90, // Every kernel of ours has the wait.
          .arguments = std::move(arguments),
          .persistent = kernel.persistent};
}

Launch CublasMatmul::launch() const {
  std::vector<Argument> arguments = {input, weight, output, addend};
  for (const Extent &size : {rows, columns, sizeK})
    arguments.push_back(size.terms.size() == 1 && size.terms[0].symbol == Symbol::One
                            ? Argument::bits(size.evaluate({}))
                            : Argument::size(size));
  for (const DataType type : {inputType, outputType})
    arguments.push_back(Argument::bits(static_cast<int64_t>(type)));

  std::vector<int64_t> rest;
  for (const CublasMatrixArguments &layout : {inputLayout, weightLayout, outputLayout})
    rest.insert(rest.end(), {layout.offset, layout.stride, layout.transposed});
  rest.insert(rest.end(), {skippedRows, skippedK});
  if (std::ranges::any_of(rest, [](int64_t word) { return word != 0; }))
    std::ranges::transform(rest, std::back_inserter(arguments), Argument::bits);
  return {.name = kCublasMatmul, .arguments = std::move(arguments)};
}

Argument reserveScratch(Routine &routine, int64_t bytes) {
  const int64_t offset = routine.scratchBytes;
  routine.scratchBytes += roundUp(bytes, 256);
  return Argument::scratch(offset);
}

} // namespace llmc
