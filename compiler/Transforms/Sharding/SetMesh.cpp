#include "compiler/Analysis/Sharding.h"
#include "compiler/Passes.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_SETMESH
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

struct SetMesh : impl::SetMeshBase<SetMesh> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    const Result<Mesh> parsed = Mesh::parse(mesh.getValue());
    if (!parsed.ok()) {
      emitError(module.getLoc()) << parsed.status().message();
      return signalPassFailure();
    }
    if (parsed->ranks() > 1)
      return module->setAttr(kMesh, StringAttr::get(&getContext(), parsed->text()));
    module->removeAttr(kMesh);
    // A `shard` would keep patterns from matching across it.
    module.walk([](ShardOp requested) {
      requested.replaceAllUsesWith(requested.getInput());
      requested.erase();
    });
    module.walk([](WeightOp weight) { weight.removeAxesAttr(); });
  }
};

} // namespace
} // namespace llmc
