#include "compiler/Target/CudaPrinter.h"

#include "compiler/Target/CudaSpellings.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <fmt/core.h>

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace llmc {
namespace {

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

  std::string printScores(func::FuncOp function) {
    printBody(function, {"score", "query", "key", "head"});
    // A kernel has dozens of calls, and these functions are long.
    const bool isLong = llvm::any_of(
        function.getOps(), llvm::IsaPred<math::SinOp, math::CosOp, math::PowFOp, math::ErfOp>);
    return fmt::format("__device__ {} void rescore(void *const *operands, float score, "
                       "float query, float key, float head) {{\n{}}}\n",
                       isLong ? "__noinline__" : "__forceinline__", text_);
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
                       loads_, text_);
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
    if (auto address = dyn_cast<LLVM::GEPOp>(op))
      return substitute("static_cast<" + typeName(address.getElemType()).str() + " *>($0) + $1",
                        op);
    if (auto extract = dyn_cast<LLVM::ExtractElementOp>(op))
      return substitute(
          fmt::format("elementOf<$T>($0, {})", *getConstantIntValue(extract.getPosition())), op);
    return substitute(cudaSpellingOf(op, rounded_), op);
  }

  std::string wideLoad(LLVM::LoadOp load, int number) {
    const auto vector = dyn_cast<VectorType>(load.getType());
    const int64_t bytes = getElementTypeOrSelf(load.getType()).getIntOrFloatBitWidth() / 8 *
                          (vector ? vector.getNumElements() : 1);
    const std::string loaded = fmt::format("memory.template load<{}>({}, $0)", bytes, number);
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

  /// The loads of a wide epilogue are numbered. `number` is the first that none around the block
  /// has.
  void printBlock(Block &block, int depth, int number) {
    const std::string indent(2 * depth, ' ');
    for (Operation &op : block.without_terminator()) {
      auto load = dyn_cast<LLVM::LoadOp>(op);
      if (auto branch = dyn_cast<scf::IfOp>(op)) {
        text_ += indent + substitute("if ($0) {\n", op);
        printBlock(*branch.thenBlock(), depth + 1, number);
        if (branch.elseBlock()) {
          text_ += indent + "} else {\n";
          printBlock(*branch.elseBlock(), depth + 1, number);
        }
        text_ += indent + "}\n";
        number = loads_;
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
                        name, load && wide_ ? wideLoad(load, number++) : expression(op));
        names_[op.getResult(0)] = name;
        loads_ = std::max(loads_, number);
      }
    }
  }

  bool wide_ = false, rounded_ = false;
  int loads_ = 0;
  DenseMap<Value, std::string> names_;
  std::string text_;
};

} // namespace

std::string printCudaEpilogue(func::FuncOp function) { return Printer().print(function); }

std::string printCudaScores(func::FuncOp function) { return Printer().printScores(function); }

std::string printWideCudaEpilogue(func::FuncOp function, bool rounded) {
  return Printer().printWide(function, rounded);
}

} // namespace llmc
