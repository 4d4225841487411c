// Builds the routine that calls one prebuilt CPU kernel, argument by argument.
#pragma once

#include "kernels/cpu/Arguments.h"
#include "kernels/problems/KernelLibrary.h"

#include <bit>
#include <cassert>

namespace llmc {

class CpuCall {
public:
  explicit CpuCall(const char *kernel) { launch_.name = kernel; }

  CpuCall &operands(int64_t first, int64_t end) {
    for (int64_t operand = first; operand < end; ++operand)
      add(Argument::operand(operand));
    return *this;
  }

  template <typename Element>
  CpuCall &scratch(int64_t elements) {
    add(Argument::scratch(scratchBytes_));
    scratchBytes_ += roundUp(elements * sizeof(Element), kAlignment);
    return *this;
  }

  /// Null unless it is wanted.
  CpuCall &operandIf(bool wanted, int64_t operand) {
    return add(wanted ? Argument::operand(operand) : Argument::bits(0));
  }

  template <typename Problem>
  CpuCall &scores(const Problem &problem) {
    const auto &[sinks, headValues, code] = problem.scores;
    operandIf(sinks, Problem::kSinks).operandIf(headValues, Problem::kHeadValues);
    return add(code.empty() ? Argument::bits(0) : Argument::address(code));
  }

  /// The step's sizes, then a delta::Shape.
  CpuCall &sizes(const DeltaRuleShape &shape) {
    size(Symbol::Rows).size(Symbol::Sequences);
    return integers({shape.keyHeads, shape.valueHeads, shape.keyDim, shape.valueDim});
  }

  CpuCall &size(Symbol symbol, int64_t times = 1) {
    return add(Argument::size(Extent::of(symbol, times)));
  }
  CpuCall &type(DataType type) { return integers({static_cast<int64_t>(type)}); }
  /// The type of a matmul's weight, and its GroupingArguments.
  CpuCall &encoding(const auto &problem, bool needsWideInput = false) {
    const auto &[columns, subColumns, scaleType, offsets] = problem.grouping;
    type(problem.weightType).integers({columns, subColumns}).type(scaleType);
    return integers({offsets ? 1 : 0, problem.roundsInput ? 1 : 0, needsWideInput ? 1 : 0});
  }
  CpuCall &real(double value) { return integers({std::bit_cast<int64_t>(value)}); }

  CpuCall &integers(std::initializer_list<int64_t> values) {
    for (const int64_t value : values)
      add(Argument::bits(value));
    return *this;
  }

  CpuCall &epilogue(const Epilogue &epilogue, cpu::EpilogueArguments::Form form,
                    int64_t firstOperand) {
    integers({form});
    add(form == cpu::EpilogueArguments::kCall ? Argument::address(epilogue.code)
                                              : Argument::bits(0));
    integers({epilogue.operandCount});
    epilogueOperands_ = epilogue.operandCount;
    return operands(firstOperand, firstOperand + epilogue.operandCount);
  }

  template <typename Arguments>
  RoutinePlan plan() const {
    assert(launch_.arguments.size() == cpu::kArgumentCount<Arguments> + epilogueOperands_);
    return {.routine = {.name = launch_.name,
                        .variants = {Variant{.launches = {launch_}}},
                        .scratchBytes = scratchBytes_}};
  }

private:
  static constexpr int64_t kAlignment = 256;

  CpuCall &add(Argument argument) {
    launch_.arguments.push_back(std::move(argument));
    return *this;
  }

  Launch launch_;
  int64_t scratchBytes_ = 0;
  size_t epilogueOperands_ = 0;
};

inline cpu::EpilogueArguments::Form formOf(const Epilogue &epilogue) {
  if (epilogue.form == Epilogue::Form::AddResidual)
    return cpu::EpilogueArguments::kAddResidual;
  if (epilogue.form == Epilogue::Form::Store && epilogue.outputType == DataType::F32)
    return cpu::EpilogueArguments::kStore;
  return cpu::EpilogueArguments::kCall;
}

} // namespace llmc
