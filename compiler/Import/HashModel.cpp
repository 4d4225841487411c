#include "compiler/Import/HashModel.h"

#include "dialects/Transformer/Transformer.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;

namespace llmc {
namespace {

/// Of a weight's attributes. Only a layout or the compiler sets these, and they change no maths.
bool isAboutStorage(StringRef name) {
  return llvm::is_contained({"axes", "role", "reading", "units_of"}, name);
}

/// It steers training alone, so the weights are those of the same model with or without it.
bool isRegularizer(StringRef name) { return name == "dropout" || name == "balance"; }

/// Spells out functions with numbers in place of all names.
class MathsPrinter {
public:
  explicit MathsPrinter(ModuleOp module) : symbols_(module) {}

  std::string print() {
    numberOf(symbols_.lookup(transformer::kForward));
    // NOLINTNEXTLINE(modernize-loop-convert): printing a function adds its callees.
    for (size_t index = 0; index < functions_.size(); ++index) {
      auto function = cast<func::FuncOp>(functions_[index]);
      values_.clear();
      out_ << "function";
      define(function.getArguments());
      for (Operation &op : function.getOps())
        print(op);
    }
    return text_;
  }

private:
  size_t numberOf(Operation *function) {
    const auto [entry, isNew] = functionNumbers_.try_emplace(function, functions_.size());
    if (isNew)
      functions_.push_back(function);
    return entry->second;
  }

  void define(ValueRange values) {
    for (const Value value : values) {
      values_[value] = defined_++;
      out_ << " " << value.getType();
    }
    out_ << "\n";
  }

  void print(Operation &op) {
    if (isa<transformer::ShardOp, transformer::DropoutOp>(op)) {
      const size_t input = values_.lookup(op.getOperand(0));
      values_[op.getResult(0)] = input;
      return;
    }
    out_ << op.getName();
    for (const Value operand : op.getOperands())
      out_ << " %" << values_.lookup(operand);
    for (const NamedAttribute attribute : op.getAttrDictionary()) {
      const StringRef name = attribute.getName();
      if (op.getDiscardableAttr(name) || isRegularizer(name) ||
          (isa<transformer::WeightOp>(op) && isAboutStorage(name)))
        continue;
      out_ << " " << name << "=";
      if (const auto callee = dyn_cast<FlatSymbolRefAttr>(attribute.getValue()))
        out_ << "@" << numberOf(symbols_.lookup(callee.getValue()));
      else
        out_ << attribute.getValue();
    }
    for (Region &region : op.getRegions())
      for (Block &block : region) {
        define(block.getArguments());
        for (Operation &inner : block)
          print(inner);
      }
    define(op.getResults());
  }

  SymbolTable symbols_;
  std::vector<Operation *> functions_;
  DenseMap<Operation *, size_t> functionNumbers_;
  DenseMap<Value, size_t> values_;
  size_t defined_ = 0;
  std::string text_;
  llvm::raw_string_ostream out_{text_};
};

} // namespace

uint64_t hashModel(ModuleOp module) {
  const std::string text = MathsPrinter(module).print();
  return std::max<uint64_t>(llvm::xxh3_64bits(llvm::arrayRefFromStringRef(text)), 1);
}

} // namespace llmc
