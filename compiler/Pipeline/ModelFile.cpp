#include "compiler/Pipeline/ModelFile.h"

#include "compiler/Pipeline/ModelText.h"
#include "dialects/Transformer/Transformer.h"
#include "runtime/base/Files.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"

using namespace mlir;
namespace fs = std::filesystem;

namespace llmc {
namespace {

constexpr uint64_t kMaxModelFileBytes = 256 << 20;

fs::path folderOf(const fs::path &file) {
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(file, ignored), ignored).parent_path();
}

/// A relative path such as ".." exists wherever a file is copied to, so existing is not enough.
bool holdsWeights(const fs::path &place) {
  std::error_code error;
  for (fs::directory_iterator entry(place, error), end; entry != end; entry.increment(error))
    if (entry->path().extension() == ".safetensors")
      return true;
  return fs::is_regular_file(place, error);
}

/// In MLIR's generic form, a file of 0.1.0 has no place for attention's `scores`.
void addOmittedRegion(transformer::AttentionOp op) {
  if (op->getNumRegions() != 0)
    return;
  Operation *whole =
      Operation::create(op.getLoc(), op->getName(), op->getResultTypes(), op->getOperands(),
                        op->getAttrDictionary(), nullptr, op->getSuccessors(), /*numRegions=*/1);
  OpBuilder(op).insert(whole);
  op->replaceAllUsesWith(whole);
  op.erase();
}

} // namespace

Result<std::string> readModelText(const fs::path &path) {
  LLMC_ASSIGN(std::string text, readFile(path, kMaxModelFileBytes));
  if (constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf"; text.starts_with(kByteOrderMark))
    text.erase(0, kByteOrderMark.size());
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    return fail("{} is UTF-16; save it as UTF-8", path.string());
  return text;
}

Result<OwningOpRef<ModuleOp>> parseModel(MLIRContext &context, const std::string &text,
                                         const fs::path &path) {
  LLMC_TRY(checkModelText(context, text, path.string()));
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(
      text, ParserConfig(&context, /*verifyAfterParse=*/false), path.string());
  if (module)
    module->walk(addOmittedRegion);
  if (!module || failed(verify(*module)))
    return fail("{} is not a valid model", path.string());

  for (auto checkpoint : module->getOps<transformer::CheckpointOp>()) {
    // A hand-written `path` may itself be relative.
    const auto fromFile = [&](StringRef place) {
      return (folderOf(path) / place.str()).lexically_normal();
    };
    std::optional<StringRef> place = checkpoint.getRelativePath();
    if (checkpoint.getPath() && !(place && holdsWeights(fromFile(*place))))
      place = checkpoint.getPath();
    if (place)
      checkpoint.setPath(fromFile(*place).string());
    checkpoint.removeRelativePathAttr();
  }
  return module;
}

std::string printModel(ModuleOp module, const fs::path &path) {
  for (auto checkpoint : module.getOps<transformer::CheckpointOp>())
    if (checkpoint.getPath() && !path.empty())
      checkpoint.setRelativePath(relativeCheckpointPath(checkpoint.getPath()->str(), path));
  std::string text;
  llvm::raw_string_ostream stream(text);
  module.print(stream, OpPrintingFlags().printNameLocAsPrefix());
  return text;
}

void setCheckpointPath(ModuleOp module, const fs::path &checkpoint) {
  if (module.getOps<transformer::CheckpointOp>().empty()) {
    auto builder = OpBuilder::atBlockBegin(module.getBody());
    transformer::CheckpointOp::create(builder, module.getLoc(), TypeRange(), ValueRange());
  }
  std::error_code ignored;
  for (auto op : module.getOps<transformer::CheckpointOp>())
    op.setPath(fs::absolute(checkpoint, ignored).lexically_normal().string());
}

std::string relativeCheckpointPath(const fs::path &checkpoint, const fs::path &file) {
  if (checkpoint.empty())
    return "";
  // The last part stays as it is spelled: a link to the checkpoint may move along with the file.
  const fs::path place = checkpoint.has_filename() ? checkpoint : checkpoint.parent_path();
  std::error_code ignored;
  const fs::path resolved = fs::weakly_canonical(place.parent_path(), ignored) / place.filename();
  return resolved.lexically_relative(folderOf(file));
}

} // namespace llmc
