#include "compiler/Target/CudaPrinter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <fmt/core.h>

using namespace mlir;

namespace llmc {
namespace {

/// $0, $1 and $2 are the operands, and $T is the result's type.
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

/// What code generation adds for addresses and storage. Its integers are never negative.
const llvm::StringMap<StringRef> &addressSpellings() {
  static const llvm::StringMap<StringRef> kSpellings = {
      {"arith.addi", "$0 + $1"},
      {"arith.muli", "$0 * $1"},
      {"arith.divui", "$0 / $1"},
      {"arith.remui", "$0 % $1"},
      {"arith.minui", "$0 < $1 ? $0 : $1"},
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

StringRef typeName(Type type) {
  if (isa<LLVM::LLVMPointerType>(type))
    return "void *";
  if (isa<VectorType>(type))
    return "Vector";
  if (isa<FloatType>(type))
    return type.isF32() ? "float" : type.isBF16() ? "bf16" : "f16";
  return type.isInteger(1) ? "bool" : type.isInteger(32) ? "unsigned" : "unsigned long long";
}

class Printer {
public:
  std::string print(func::FuncOp function) {
    printBody(function, {"unsigned(row)", "unsigned(pair)", "first", "second"});
    return "__device__ __forceinline__ void epilogue(void *const *operands, int row, int pair, "
           "float first, float second) {\n" +
           text_ + "}\n";
  }

  std::string printWide(func::FuncOp function, bool rounded) {
    wide_ = true;
    rounded_ = rounded;
    SmallVector<std::string> scalars = {"unsigned(row)", "unsigned(run)"};
    for (const Type type : function.getArgumentTypes())
      if (type.isF32())
        scalars.push_back(fmt::format("sums[{}]", scalars.size() - 2));
    printBody(function, scalars);
    return fmt::format("inline constexpr int kWideEpilogueLoads = {};\n"
                       "template <typename Memory>\n"
                       "__device__ __forceinline__ void wideEpilogue(Memory &memory, "
                       "void *const *operands, int row, int run, const float *sums) {{\n{}}}\n",
                       slots_, text_);
  }

private:
  /// `scalars` name the arguments that follow the pointers.
  void printBody(func::FuncOp function, ArrayRef<std::string> scalars) {
    const size_t pointers = function.getNumArguments() - scalars.size();
    for (const auto [number, argument] : llvm::enumerate(function.getArguments()))
      names_[argument] =
          number < pointers ? fmt::format("operands[{}]", number) : scalars[number - pointers];
    printBlock(function.front(), 1, 0);
  }

  std::string substitute(StringRef pattern, Operation &op) {
    std::string text;
    for (size_t at = 0; at < pattern.size(); ++at) {
      if (pattern[at] != '$')
        text += pattern[at];
      else if (pattern[++at] == 'T')
        text += typeName(op.getResult(0).getType());
      else
        text += names_.at(op.getOperand(pattern[at] - '0'));
    }
    return text;
  }

  std::string expression(Operation &op) {
    if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
      if (auto real = dyn_cast<FloatAttr>(constant.getValue()))
        return fmt::format("__int_as_float({:#x}u) /* {} */",
                           real.getValue().bitcastToAPInt().getZExtValue(),
                           real.getValueAsDouble());
      return fmt::format("{}ull", cast<IntegerAttr>(constant.getValue()).getValue().getZExtValue());
    }
    if (auto compare = dyn_cast<arith::CmpIOp>(op))
      return substitute(compare.getPredicate() == arith::CmpIPredicate::eq ? "$0 == $1" : "$0 < $1",
                        op);
    if (auto compare = dyn_cast<arith::CmpFOp>(op)) {
      assert(compare.getPredicate() == arith::CmpFPredicate::OGT && "only ReLU's slope compares");
      return substitute("$0 > $1", op);
    }
    if (auto address = dyn_cast<LLVM::GEPOp>(op))
      return substitute("static_cast<" + typeName(address.getElemType()).str() + " *>($0) + $1",
                        op);
    if (auto extract = dyn_cast<LLVM::ExtractElementOp>(op))
      return substitute(
          fmt::format("elementOf<$T>($0, {})", *getConstantIntValue(extract.getPosition())), op);
    const StringRef name = op.getName().getStringRef();
    if (rounded_ && shortSpellings().contains(name))
      return substitute(shortSpellings().at(name), op);
    return substitute(
        spellings().contains(name) ? spellings().at(name) : addressSpellings().at(name), op);
  }

  std::string wideLoad(LLVM::LoadOp load, int slot) {
    const auto vector = dyn_cast<VectorType>(load.getType());
    const int64_t bytes = getElementTypeOrSelf(load.getType()).getIntOrFloatBitWidth() / 8 *
                          (vector ? vector.getNumElements() : 1);
    const std::string loaded = fmt::format("memory.template load<{}>({}, $0)", bytes, slot);
    return substitute(vector ? loaded : "elementOf<$T>(" + loaded + ", 0)", *load);
  }

  /// The kernel takes the values as f32, and rounds them itself.
  std::string wideStore(LLVM::StoreOp store) {
    Value value = store.getValue();
    const StringRef type = typeName(getElementTypeOrSelf(value));
    if (auto rounding = value.getDefiningOp<arith::TruncFOp>())
      value = rounding.getIn();
    std::string values = isa<VectorType>(value.getType()) ? "" : ", " + names_.at(value);
    for (; auto insert = value.getDefiningOp<LLVM::InsertElementOp>(); value = insert.getVector())
      values.insert(0, ", " + names_.at(insert.getValue()));
    return fmt::format("memory.template store<{}>({}{})", type.str(), names_.at(store.getAddr()),
                       values);
  }

  /// `slot` is the first that no load around the block has.
  void printBlock(Block &block, int depth, int slot) {
    const std::string indent(2 * depth, ' ');
    for (Operation &op : block.without_terminator()) {
      auto load = dyn_cast<LLVM::LoadOp>(op);
      if (auto branch = dyn_cast<scf::IfOp>(op)) {
        text_ += indent + substitute("if ($0) {\n", op);
        printBlock(*branch.thenBlock(), depth + 1, slot);
        if (branch.elseBlock()) {
          text_ += indent + "} else {\n";
          printBlock(*branch.elseBlock(), depth + 1, slot);
        }
        text_ += indent + "}\n";
        slot = slots_;
      } else if (auto store = dyn_cast<LLVM::StoreOp>(op); store && wide_) {
        text_ += indent + wideStore(store) + ";\n";
      } else if (store) {
        text_ += fmt::format("{}*static_cast<{} *>({}) = {};\n", indent,
                             typeName(store.getValue().getType()).str(), names_.at(store.getAddr()),
                             names_.at(store.getValue()));
      } else if (load || !isa<VectorType>(op.getResult(0).getType())) { // Others feed a store.
        const std::string name = fmt::format("v{}", names_.size());
        text_ +=
            fmt::format("{}{} const {} = {};\n", indent, typeName(op.getResult(0).getType()).str(),
                        name, load && wide_ ? wideLoad(load, slot++) : expression(op));
        names_[op.getResult(0)] = name;
        slots_ = std::max(slots_, slot);
      }
    }
  }

  bool wide_ = false, rounded_ = false;
  int slots_ = 0;
  DenseMap<Value, std::string> names_;
  std::string text_;
};

} // namespace

bool hasCudaSpelling(Operation *op) { return spellings().contains(op->getName().getStringRef()); }

std::string printCudaEpilogue(func::FuncOp function) { return Printer().print(function); }

std::string printWideCudaEpilogue(func::FuncOp function, bool rounded) {
  return Printer().printWide(function, rounded);
}

} // namespace llmc
