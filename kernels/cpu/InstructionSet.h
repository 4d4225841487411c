// Which of the processor's instructions the kernels use. The choice is one for the whole process.
#pragma once

#include "kernels/cpu/Bf16Instructions.h"

#include <span>
#include <string_view>

namespace llmc::cpu {

struct InstructionSet {
  enum class Vectors : uint8_t { Portable, Avx2, Avx512 };

  std::string_view name;
  Vectors vectors;
  bool hasVnni = false;
  const Bf16Instructions *(*findBf16)() = nullptr; ///< Null if it has none.
  /// Whether to count on AMD's cores, which add vectors beside multiplying them, and read faster
  /// when each line is asked for twice.
  bool isTunedForZen = false;

  /// Whether the processor and the operating system offer it.
  bool isOffered() const;
};

/// From the least to the most.
std::span<const InstructionSet> instructionSets();

/// The fastest that is offered, of those that have passed their tests on a processor.
const InstructionSet &defaultInstructionSet();

const InstructionSet &currentInstructionSet();
/// `set` must be offered. No kernel may be running.
void useInstructionSet(const InstructionSet &set);

} // namespace llmc::cpu
