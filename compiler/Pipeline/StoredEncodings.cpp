#include "compiler/Pipeline/StoredEncodings.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/StoredTensors.h"
#include "runtime/checkpoint/TensorMatch.h"
#include "runtime/checkpoint/codes/CodedMatrix.h"
#include "runtime/checkpoint/schemes/Schemes.h"

#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace llmc {

void noteStoredEncodings(ModuleOp module, const CheckpointReference &reference) {
  auto forward = module.lookupSymbol<func::FuncOp>(transformer::kForward);
  if (!forward)
    return;
  const Result<Checkpoint> checkpoint = reference.absolutePath.empty()
                                            ? fail("no weights")
                                            : Checkpoint::open(reference.absolutePath);
  const ExpectedEncodings expected(checkpoint.ok() ? "" : reference.config);
  Builder builder(module);
  NamedAttrList found;
  llvm::StringSet<> seen;
  for (TensorRead &read : tensorsReadBy(forward)) {
    if (!seen.insert(read.storedName).second || read.weight.getType().getRank() == 1)
      continue;
    const StoredTensor *tensor =
        checkpoint.ok() ? findUnderAnyName(*checkpoint, reference, read.storedName) : nullptr;
    const CodedMatrix *codes = tensor ? tensor->codes.get() : nullptr;
    const std::optional<Encoding> encoding =
        codes ? codes->encoding : expected.of(read.storedName, transformer::lastSize(read.weight));
    if (!encoding)
      continue;
    const std::string name = nameOf(*encoding);
    SmallVector<StringRef> words = {name};
    if (codes ? tensor->isTransposed : read.weight.getTransposed())
      words.push_back(kStoredTransposed);
    if (codes && !codes->order.empty())
      words.push_back(kStoredScattered);
    found.append(read.storedName, builder.getStrArrayAttr(words));
  }
  if (!found.empty())
    module->setAttr(kStoredEncodings, found.getDictionary(module.getContext()));
}

} // namespace llmc
