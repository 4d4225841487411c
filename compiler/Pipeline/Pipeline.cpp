#include "compiler/Pipeline/Pipeline.h"

#include "compiler/Codegen/Codegen.h"
#include "compiler/Passes.h"
#include "compiler/Pipeline/Placement.h"
#include "compiler/Pipeline/VerifyStage.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace llmc {
namespace {

#define GEN_PASS_REGISTRATION
#include "compiler/Passes.h.inc"

void addFusion(OpPassManager &passes, const CompileOptions &options) {
  const FusionSwitches &on = options.fusion;
  passes.addPass(createDecomposeComposites({on.any && on.rope, on.any && on.biasActivation}));
  if (on.tunedMatmuls)
    passes.addPass(createFormProjections({options.target.name, on.any && on.projectionMerging}));
  // Epilogues come before norms: a residual add costs nothing in the matmul that precedes it, and
  // the norm is then free to join the matmul that follows.
  if (on.any)
    passes.addPass(createFuseEpilogues({on.residualNorm}));
  if (on.any && on.residualNorm)
    passes.addPass(createFuseNorms());
  if (on.any && options.target.name.starts_with("sm_"))
    passes.addPass(createFuseSlices());
  passes.addPass(createFuseElementwise({on.any, on.residualNorm}));
  if (on.any && on.residualNorm)
    passes.addPass(createFuseSiblings());
}

/// Training fills its rows, and most requests are far shorter than they may be.
int64_t usualContextOf(const CompileOptions &options) {
  constexpr int64_t kUsualRequest = 2048;
  const int64_t length = options.maxSequenceLength;
  return (options.training == TrainingKind::None ? std::min(length, kUsualRequest) : length) / 2;
}

void addPassesOf(OpPassManager &passes, Stage stage, const CompileOptions &options) {
  const std::string &architecture = options.target.name;
  switch (stage) {
  case Stage::Input:
    passes.addPass(createInlineCalls());
    passes.addPass(createCheckModel());
    passes.addPass(createResolveScopes());
    return passes.addPass(createSetDataType({options.dataType}));
  case Stage::Raise:
    passes.addPass(createSetMesh({options.mesh.text()}));
    passes.addPass(createAssignStages({usualContextOf(options)}));
    // LoRA goes in before a matmul is split, since an adapter belongs to the whole stored matrix.
    if (options.training != TrainingKind::None)
      passes.addPass(createCopyForTraining({options.training == TrainingKind::Full}));
    if (options.training == TrainingKind::Lora)
      passes.addPass(createApplyLora(
          {options.loraRank, options.loraDropout, 0, llvm::to_vector(options.loraTargets)}));
    if (options.adapterSlots > 0)
      passes.addPass(createApplyLora(
          {options.loraRank, 0, options.adapterSlots, llvm::to_vector(options.loraTargets)}));
    passes.addPass(createRemoveRegularizers({!options.dropout}));
    // Splitting comes first, so that a rotation's input is a whole matmul.
    passes.addPass(createSplitProjections());
    passes.addPass(createRaiseRope());
    passes.addPass(createRaiseActivations());
    // Before autodiff, so that every copy that it makes of a weight is divided in the same way.
    passes.addPass(createApplyLayout({options.layout}));
    return passes.addPass(createQuantizeWeights({options.quantize}));
  case Stage::Derive:
    // Raising came first: users in the backward pass would keep its patterns from matching.
    if (options.training != TrainingKind::None)
      passes.addPass(createDeriveTraining({options.fusion.any}));
    if (options.recomputedLayers > 0)
      passes.addPass(createRecompute({options.recomputedLayers}));
    passes.addPass(createAbsorbProjections());
    return passes.addPass(createDeriveSteps({batchSlotsOf(options)}));
  case Stage::Shard:
    passes.addPass(createSplitLoss());
    passes.addPass(createPropagateShardings());
    passes.addPass(createPartition());
    passes.addPass(createDeferReductions());
    passes.addPass(createShareCaches());
    passes.addPass(createSkipUnpickedRows());
    if (!options.cacheCodes.empty())
      passes.addPass(createQuantizeCaches({options.cacheCodes}));
    return passes.addPass(createFitEncodings({architecture}));
  case Stage::Fuse:
    return addFusion(passes, options);
  case Stage::Schedule:
    return passes.addPass(createSchedule({architecture}));
  case Stage::Bucket:
    addBucketing(passes, options);
    passes.addPass(createCutStages());
    addPlacement(passes, options);
    passes.addPass(createOverlapCollectives());
    return passes.addPass(createPlanMemory());
  case Stage::Codegen:
    passes.addPass(createGenerateCode({architecture}));
    return passes.addNestedPass<ModuleOp>(createCSEPass());
  }
}

/// Hands its text over once MLIR has written it all.
class Reproducer final : public ReproducerStream {
public:
  explicit Reproducer(std::function<void(std::string)> keep) : keep_(std::move(keep)) {}
  ~Reproducer() override { keep_(std::move(text_)); }

  StringRef description() override { return "--reproducer"; }
  raw_ostream &os() override { return stream_; }

private:
  std::function<void(std::string)> keep_;
  std::string text_;
  llvm::raw_string_ostream stream_{text_};
};

struct StageOptions : PassPipelineOptions<StageOptions> {
  Option<std::string> architecture{*this, "arch", llvm::cl::init("generic")};
  Option<int64_t> maxBatch{*this, "max-batch", llvm::cl::init(4)};
  Option<int64_t> maxLength{*this, "max-seq-len", llvm::cl::init(128)};
  Option<TrainingKind> training{*this, "train", llvm::cl::init(TrainingKind::None),
                                llvm::cl::values(clEnumValN(TrainingKind::Full, "full", ""),
                                                 clEnumValN(TrainingKind::Lora, "lora", ""),
                                                 clEnumValN(TrainingKind::None, "none", ""))};
};

} // namespace

void registerDialects(DialectRegistry &registry) {
  registry.insert<transformer::TransformerDialect, exec::ExecDialect, arith::ArithDialect,
                  func::FuncDialect, linalg::LinalgDialect, math::MathDialect,
                  tensor::TensorDialect, scf::SCFDialect, LLVM::LLVMDialect>();
}

std::optional<Stage> stageNamed(std::string_view name) {
  const auto *found = std::ranges::find(kStageNames, name);
  if (found == kStageNames.end())
    return std::nullopt;
  return static_cast<Stage>(found - kStageNames.begin());
}

void registerPasses() {
  registerLlmcPasses();
  registerPass([] { return createVerifyStage(Stage::Input); });
}

void registerPipelines() {
  for (const auto [index, name] : llvm::enumerate(kStageNames))
    PassPipelineRegistration<StageOptions>(
        fmt::format("llmc-{}", name), fmt::format("The compiler's {} stage", name),
        [stage = static_cast<Stage>(index)](OpPassManager &passes, const StageOptions &given) {
          CompileOptions options{.maxBatch = given.maxBatch, .maxSequenceLength = given.maxLength};
          // The passes check the name.
          options.target.name = given.architecture;
          options.training = given.training;
          // Printed IR has its scopes as attributes, which new ops would not inherit.
          if (stage > Stage::Input && stage <= Stage::Schedule)
            passes.addPass(createResolveScopes());
          addStage(passes, stage, options);
        });
}

void enableReproducers(PassManager &passes, const CompileOptions &options) {
  if (options.keepReproducer)
    passes.enableCrashReproducerGeneration(
        [keep = options.keepReproducer](std::string & /*error*/) {
          return std::make_unique<Reproducer>(keep);
        });
}

void addBucketing(OpPassManager &passes, const CompileOptions &options) {
  // A GPU needs more rows than a CPU to reach its matrix rate.
  const int64_t chunk = options.target.name.starts_with("sm_") ? 2048 : 512;
  passes.addPass(
      createAssignBuckets({batchSlotsOf(options), options.maxSequenceLength, options.bucketSize,
                           options.prefillChunk > 0 ? options.prefillChunk : chunk,
                           llvm::to_vector(options.contextBuckets)}));
}

void addStage(OpPassManager &passes, Stage stage, const CompileOptions &options) {
  addPassesOf(passes, stage, options);
  passes.addPass(createVerifyStage(stage));
}

} // namespace llmc
