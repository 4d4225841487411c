#include "compiler/Target/CudaSpellings.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

#include <fmt/core.h>

using namespace mlir;

namespace llmc {
namespace {

const llvm::StringMap<StringRef> &spellings() {
  static const llvm::StringMap<StringRef> kSpellings = {
      {"arith.addf", "$0 + $1"},
      {"arith.subf", "$0 - $1"},
      {"arith.mulf", "$0 * $1"},
      {"arith.divf", "$0 / $1"},
      {"arith.negf", "-$0"},
      {"arith.maxnumf", "fmaxf($0, $1)"},
      {"arith.minnumf", "fminf($0, $1)"},
      {"arith.maximumf", "$0 != $0 || $0 > $1 ? $0 : $1"},
      {"arith.minimumf", "$0 != $0 || $0 < $1 ? $0 : $1"},
      {"arith.select", "$0 ? $1 : $2"},
      {"math.absf", "fabsf($0)"},
      {"math.cos", "cosf($0)"},
      {"math.erf", "erff($0)"},
      {"math.exp", "expf($0)"},
      {"math.floor", "floorf($0)"},
      {"math.log", "logf($0)"},
      {"math.log1p", "log1pf($0)"},
      {"math.powf", "powf($0, $1)"},
      {"math.rsqrt", "1.0f / sqrtf($0)"},
      {"math.sin", "sinf($0)"},
      {"math.sqrt", "sqrtf($0)"},
      {"math.tanh", "tanhf($0)"},
  };
  return kSpellings;
}

/// These are off by about 1e-7, which 16 bits do not show.
const llvm::StringMap<StringRef> &shortSpellings() {
  static const llvm::StringMap<StringRef> kSpellings = {
      {"arith.divf", "__fdividef($0, $1)"},
      {"math.exp", "fastExp2($0 * kLog2E)"},
      {"math.tanh", "tanhFor<bf16>($0)"},
  };
  return kSpellings;
}

/// What code generation adds for addresses, storage and noise. Its integers are never negative.
const llvm::StringMap<StringRef> &addressSpellings() {
  static const llvm::StringMap<StringRef> kSpellings = {
      {"arith.addi", "$0 + $1"},
      {"arith.muli", "$0 * $1"},
      {"arith.divui", "$0 / $1"},
      {"arith.remui", "$0 % $1"},
      {"arith.minui", "$0 < $1 ? $0 : $1"},
      {"arith.xori", "$0 ^ $1"},
      {"arith.shrui", "$0 >> $1"},
      {"arith.sitofp", "float($0)"},
      {"arith.fptosi", "$T($0)"},
      {"arith.index_cast", "$0"},
      {"arith.index_castui", "$0"},
      {"arith.extui", "$0"},
      {"arith.trunci", "$0 & 1"},
      {"arith.extf", "toFloat($0)"},
      {"arith.truncf", "fromFloat<$T>($0)"},
      {"llvm.load", "*static_cast<const $T *>($0)"},
  };
  return kSpellings;
}

/// An epilogue's integers are unsigned in C++.
std::string spellingOf(arith::CmpIOp compare) {
  using enum arith::CmpIPredicate;
  const auto asSigned = [&](StringRef relation) {
    const char *type = compare.getLhs().getType().isInteger(32) ? "int" : "long long";
    return fmt::format("({0})$0 {1} ({0})$1", type, relation.str());
  };
  switch (compare.getPredicate()) {
  case eq:
    return "$0 == $1";
  case ne:
    return "$0 != $1";
  case ult:
    return "$0 < $1";
  case ule:
    return "$0 <= $1";
  case ugt:
    return "$0 > $1";
  case uge:
    return "$0 >= $1";
  case slt:
    return asSigned("<");
  case sle:
    return asSigned("<=");
  case sgt:
    return asSigned(">");
  case sge:
    return asSigned(">=");
  }
  llvm_unreachable("every predicate is listed");
}

/// An ordered comparison is false with a NaN, and an unordered one true.
std::string spellingOf(arith::CmpFOp compare) {
  using enum arith::CmpFPredicate;
  switch (compare.getPredicate()) {
  case AlwaysFalse:
    return "false";
  case OEQ:
    return "$0 == $1";
  case OGT:
    return "$0 > $1";
  case OGE:
    return "$0 >= $1";
  case OLT:
    return "$0 < $1";
  case OLE:
    return "$0 <= $1";
  case ONE:
    return "$0 < $1 || $0 > $1";
  case ORD:
    return "$0 == $0 && $1 == $1";
  case UEQ:
    return "!($0 < $1 || $0 > $1)";
  case UGT:
    return "!($0 <= $1)";
  case UGE:
    return "!($0 < $1)";
  case ULT:
    return "!($0 >= $1)";
  case ULE:
    return "!($0 > $1)";
  case UNE:
    return "$0 != $1";
  case UNO:
    return "$0 != $0 || $1 != $1";
  case AlwaysTrue:
    return "true";
  }
  llvm_unreachable("every predicate is listed");
}

} // namespace

std::string cudaSpellingOf(Operation &op, bool rounded) {
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    return spellingOf(compare);
  if (auto compare = dyn_cast<arith::CmpFOp>(op))
    return spellingOf(compare);
  const StringRef name = op.getName().getStringRef();
  if (rounded && shortSpellings().contains(name))
    return shortSpellings().at(name).str();
  for (const auto *table : {&spellings(), &addressSpellings()})
    if (const auto found = table->find(name); found != table->end())
      return found->second.str();
  llvm::reportFatalInternalError("an epilogue holds " + name +
                                 ", which has no spelling in CUDA C++");
}

} // namespace llmc
