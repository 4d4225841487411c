// A routine is how one fused region of a model runs on a device: for each range of sizes, a list
// of launches. Sizes stay symbolic, so one routine serves every layer and every bucket.
#pragma once

#include "kernels/abi/DataType.h"

#include <algorithm>
#include <array>
#include <limits>
#include <string>
#include <vector>

namespace llmc {

inline constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();

enum class Symbol : uint8_t {
  One,
  Rows,      ///< The dispatch's own row count: the step's tokens, sequences or picks.
  Sequences, ///< Sequences in the step.
  Context,   ///< A bound on the positions that any sequence in the step has, new ones included.
};

struct SymbolValues {
  int64_t rows = 1, sequences = 1, context = 1;
};

/// `min(limit, sum of ceil(symbol * multiplier / divisor))`: a grid size or an integer argument.
struct Extent {
  struct Term {
    Symbol symbol = Symbol::One;
    int64_t multiplier = 1;
    int64_t divisor = 1;
    bool operator==(const Term &) const = default;
  };
  std::vector<Term> terms{Term{}};
  int64_t limit = kUnbounded;

  static Extent constant(int64_t value) { return {{{Symbol::One, value}}}; }
  static Extent of(Symbol symbol, int64_t multiplier = 1, int64_t divisor = 1) {
    return {{{symbol, multiplier, divisor}}};
  }

  int64_t evaluate(const SymbolValues &values) const {
    const int64_t bySymbol[] = {1, values.rows, values.sequences, values.context};
    int64_t sum = 0;
    for (const Term &term : terms)
      sum += ceilDiv(bySymbol[static_cast<int>(term.symbol)] * term.multiplier, term.divisor);
    return std::min(sum, limit);
  }
  bool operator==(const Extent &) const = default;
};

/// One 64-bit word of a launch's parameters.
struct Argument {
  enum class Kind : uint8_t {
    Operand,  ///< The address of the dispatch's operand number `value`.
    Scratch,  ///< An address `value` bytes into memory that lives for this dispatch alone.
    Counters, ///< An address `value` bytes into memory that is zero before and after a dispatch.
    Bits,     ///< `value` itself. A float is passed as the bits of a double.
    Size,     ///< `extent`, evaluated.
    Function, ///< CPU only: the address of `function` in the artifact's code.
  };
  Kind kind = Kind::Bits;
  int64_t value = 0;
  Extent extent;
  std::string function;

  static Argument operand(int64_t index) { return {Kind::Operand, index}; }
  static Argument scratch(int64_t offset) { return {Kind::Scratch, offset}; }
  static Argument counters(int64_t offset) { return {Kind::Counters, offset}; }
  static Argument bits(int64_t value) { return {Kind::Bits, value}; }
  static Argument size(Extent extent) { return {Kind::Size, 0, std::move(extent)}; }
  static Argument address(std::string function) {
    return {Kind::Function, 0, {}, std::move(function)};
  }
  bool operator==(const Argument &) const = default;
};

/// The `module` of a launch that calls something the runtime has: a prebuilt CPU kernel, cuBLASLt.
inline constexpr int32_t kLibrary = -1;

/// One kernel launch or library call.
///
/// A CUDA kernel gets the arguments as its parameter block. A compiled CPU kernel is
/// `void (const uint64_t *arguments, int64_t begin, int64_t end)`, called on ranges that cover
/// grid[0].
struct Launch {
  std::string name;
  int32_t module = kLibrary;
  std::array<Extent, 3> grid;
  /// Threads in a CUDA block. For a compiled CPU kernel, the least range worth a thread.
  int32_t threads = 1;
  int32_t sharedBytes = 0;
  /// May start before its predecessor ends. Such a kernel touches only weights until it has run
  /// `griddepcontrol.wait`, and every block of it runs that wait.
  bool dependent = false;
  std::vector<Argument> arguments;
  /// Its blocks loop over the work, and each takes a whole multiprocessor. So a GPU with fewer than
  /// grid[0] runs one for each that it has, in whole pairs.
  bool persistent = false;
  bool operator==(const Launch &) const = default;
};

struct Variant {
  int64_t maxRows = kUnbounded;
  bool decodeOnly = false; ///< Needs every sequence to bring exactly one token.
  std::vector<Launch> launches;
  bool operator==(const Variant &) const = default;
};

struct Routine {
  std::string name;
  /// The first that fits is run. The last fits everything.
  std::vector<Variant> variants;
  int64_t scratchBytes = 0;
  int64_t counterBytes = 0;

  /// If the runtime's own kernels serve it, a file has only these, and loading plans the rest.
  std::string problem;                  ///< As kernels/problems/KernelProblem.h spells it.
  std::vector<int64_t> problemOperands; ///< The dispatch's operand for each of the problem's.

  const Variant &select(int64_t rows, bool decoding) const {
    for (const Variant &variant : variants)
      if (rows <= variant.maxRows && (decoding || !variant.decodeOnly))
        return variant;
    return variants.back();
  }
  bool operator==(const Routine &) const = default;
};

} // namespace llmc
