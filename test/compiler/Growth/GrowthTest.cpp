// MLIR numbers a whole block again when it is asked for the order of two ops after any move. A pass
// that does both in turn is quadratic at best, which these tests see as a count.
#include "compiler/Pipeline/Compile.h"

#include "mlir/Parser/Parser.h"

#include <gtest/gtest.h>

namespace {
int64_t opsNumbered = 0;
} // namespace

// The linker puts the second in the place of the first.
void numberOps(mlir::Block *block) asm("__real__ZN4mlir5Block16recomputeOpOrderEv");
void countAndNumberOps(mlir::Block *block) asm("__wrap__ZN4mlir5Block16recomputeOpOrderEv");
void countAndNumberOps(mlir::Block *block) {
  opsNumbered += std::ssize(block->getOperations());
  numberOps(block);
}

namespace llmc {
namespace {

constexpr char kFrame[] = R"(
!x = tensor<?x?x32xf32>
!w = tensor<32x32xf32>
transformer.model "m" max_positions 8 dtype f32
func.func private @block(%x: !x) -> !x {
  %gain = transformer.weight "{layer}.gain" : tensor<32xf32>
  %up = transformer.weight "{layer}.up" : !w
  %down = transformer.weight "{layer}.down" : !w
  %0 = transformer.rms_norm %x, %gain eps 0.1 : !x, tensor<32xf32>
  %1 = transformer.linear %0, %up : !x, !w
  %2 = transformer.activation silu %1 : !x
  %3 = transformer.linear %2, %down : !x, !w
  %4 = arith.addf %x, %3 : !x
  return %4 : !x
}
func.func @forward(%ids: tensor<?x?xi32>) -> !x {
  %table = transformer.weight "table" : !w
  %0 = transformer.embedding %ids, %table : tensor<?x?xi32>, !w
)";

int64_t opsNumberedFor(int layers, CompileOptions options) {
  std::string text = kFrame;
  for (int layer = 0; layer < layers; ++layer)
    text +=
        fmt::format("%{1} = transformer.layer {0} @block(%{0}) : (!x) -> !x\n", layer, layer + 1);
  text += fmt::format("return %{} : !x }}", layers);

  mlir::DialectRegistry registry;
  registerDialects(registry);
  mlir::MLIRContext context(registry, mlir::MLIRContext::Threading::DISABLED);
  context.loadAllAvailableDialects();
  const auto module = mlir::parseSourceString<mlir::ModuleOp>(text, &context);
  opsNumbered = 0;
  EXPECT_TRUE(module && prepareModel(*module, options).ok() &&
              runStages(*module, Stage::Raise, Stage::Bucket, options).ok());
  return opsNumbered;
}

void expectLinear(const std::string &layout, PlacementPolicy policy) {
  const CompileOptions options{.target = *Architecture::parse("generic"),
                               .training = TrainingKind::Full,
                               .mesh = *Mesh::parse("batch=2,model=2"),
                               .layout = layout,
                               .placement = {.policy = policy}};
  const int64_t few = opsNumberedFor(8, options), many = opsNumberedFor(32, options);
  EXPECT_GT(many, few);
  EXPECT_LE(many, 4 * few);
}

TEST(Growth, OfReducedGradients) { expectLinear("tensor", PlacementPolicy::Auto); }
TEST(Growth, OfGatheredWeights) { expectLinear("fsdp", PlacementPolicy::Auto); }
TEST(Growth, OfOffloading) { expectLinear("fsdp", PlacementPolicy::Cpu); }

} // namespace
} // namespace llmc
