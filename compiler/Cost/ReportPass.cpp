#include "compiler/Cost/Analyze.h"

#include "compiler/Analysis/Model.h"

#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace llmc::cost {
namespace {

template <typename Enum, size_t N>
Result<Enum> choose(const std::array<std::string_view, N> &names, std::string_view given) {
  const auto *name = llvm::find(names, given);
  if (name == names.end())
    return fail("'{}' is not one of {}", given, llvm::join(names, ", "));
  return static_cast<Enum>(name - names.begin());
}

/// It runs pipelines of its own, so it lives above the library that Passes.td describes.
struct ReportPass : PassWrapper<ReportPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ReportPass)

  ReportPass() = default;
  ReportPass(const ReportPass &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "llmc-cost-report"; }
  StringRef getDescription() const override {
    return "Prints what a model costs on an H100; it needs -llmc-input first";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    registerDialects(registry);
  }

  Status print() {
    if (std::min<int64_t>(batch, length) < 1 || std::max<int64_t>(batch, length) > kMaxSize)
      return fail("batch and seq-len must be from 1 to {}", kMaxSize);
    transformer::ModelOp model = findModel(getOperation());
    if (!model || !getOperation().lookupSymbol<func::FuncOp>(transformer::kForward))
      return fail("the report needs a model as the input stage leaves it");
    Scenario scenario{.batch = batch,
                      .length = length,
                      .device = limitsOf(*datasheetNamed("h100"), model.getDtype().isF32())};
    LLMC_ASSIGN(scenario.phase, choose<Phase>(kPhaseNames, phase.getValue()));
    LLMC_ASSIGN(scenario.pairs, choose<Pairs>(kPairsNames, attention.getValue()));
    LLMC_ASSIGN(const Format chosen, choose<Format>(kFormatNames, format.getValue()));

    CompileOptions options{.maxBatch = batch, .maxSequenceLength = length};
    LLMC_ASSIGN(options.target, Architecture::parse("sm_90"));
    if (scenario.phase == Phase::Train) {
      options.training = loraRank > 0 ? TrainingKind::Lora : TrainingKind::Full;
      options.loraRank = loraRank;
      options.recomputedLayers = recompute;
    }
    LLMC_ASSIGN(const Report report, Analyzer(getOperation(), scenario).report(options));
    llvm::outs() << write(report, chosen);
    return {};
  }

  void runOnOperation() override {
    markAllAnalysesPreserved();
    if (const Status status = print(); !status.ok()) {
      emitError(getOperation().getLoc()) << status.message();
      signalPassFailure();
    }
  }

  static constexpr int64_t kMaxSize = 4096;

  Option<std::string> phase{*this, "phase", llvm::cl::init("forward")};
  Option<std::string> attention{*this, "attention", llvm::cl::init("causal")};
  Option<std::string> format{*this, "format", llvm::cl::init("table")};
  Option<int64_t> batch{*this, "batch", llvm::cl::init(1)};
  Option<int64_t> length{*this, "seq-len", llvm::cl::init(8)};
  Option<int64_t> loraRank{*this, "lora-rank", llvm::cl::desc("0 trains every weight")};
  Option<int64_t> recompute{*this, "recompute", llvm::cl::desc("How many layers")};
};

} // namespace

void registerReportPass() { PassRegistration<ReportPass>(); }

} // namespace llmc::cost
