#include "compiler/Transforms/Schedule/Routines.h"

#include "compiler/Analysis/FusionNotes.h"
#include "compiler/Analysis/Sharding.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

/// Such as "rms_norm_linear_swiglu". It becomes a symbol in C++, PTX and ELF.
std::string nameFor(FusionOp region) {
  SetVector<StringRef> parts;
  for (Operation &op : region.getBody()->without_terminator())
    if (!op.hasTrait<View>() && parts.size() < 5)
      parts.insert(reportName(&op));
  std::string name = parts.empty() ? "copy" : llvm::join(parts, "_");
  std::ranges::replace_if(name, [](char character) { return !llvm::isAlnum(character); }, '_');
  return name;
}

OwningOpRef<func::FuncOp> emptyRoutine(Location location, TypeRange inputs, TypeRange results) {
  auto routine = func::FuncOp::create(location, "routine",
                                      FunctionType::get(location.getContext(), inputs, results));
  routine.setPrivate();
  routine.addEntryBlock();
  return routine;
}

} // namespace

func::FuncOp RoutineTable::outline(FusionOp region, ValueRange inputs, ArrayAttr storage) {
  func::FuncOp &known = byRegion_[{region, storage}];
  if (known)
    return known;
  auto routine = emptyRoutine(region.getLoc(), inputs.getTypes(), region.getResultTypes());
  IRMapping values;
  values.map(inputs, routine->getArguments());
  auto builder = OpBuilder::atBlockEnd(&routine->front());
  for (Operation &op : region.getBody()->without_terminator())
    builder.clone(op, values);
  func::ReturnOp::create(builder, region.getLoc(),
                         llvm::map_to_vector(region.getBody()->getTerminator()->getOperands(),
                                             [&](Value value) { return values.lookup(value); }));
  return known = intern(std::move(routine), nameFor(region), region.getKind(), storage);
}

func::FuncOp RoutineTable::conversion(Location location, Type type, Type from, Type to) {
  auto routine = emptyRoutine(location, type, type);
  auto builder = OpBuilder::atBlockEnd(&routine->front());
  func::ReturnOp::create(builder, location, routine->getArguments());
  return intern(std::move(routine), "convert", FusionKind::Generated,
                builder.getTypeArrayAttr({from, to}));
}

func::FuncOp RoutineTable::gather(Location location, int64_t elements, Type storage,
                                  llvm::StringRef weight) {
  const Mesh mesh = meshOf(symbols_.getOp());
  const Type f32 = Float32Type::get(location.getContext());
  const Type whole = RankedTensorType::get(elements * mesh.replicas(), f32);
  auto routine = emptyRoutine(location, RankedTensorType::get(elements, f32), whole);
  auto builder = ImplicitLocOpBuilder::atBlockEnd(location, &routine->front());
  const Value gathered = CollectiveOp::create(
      builder, whole, Exchange::AllGather, routine->getArgument(0), mesh.axesNamed(kBatchAxis),
      mesh.replicas(), 0, elements, false, "the replicas divide " + weight.str());
  func::ReturnOp::create(builder, gathered);
  return intern(std::move(routine), "gather_weight", FusionKind::Library,
                builder.getTypeArrayAttr({storage, storage}));
}

func::FuncOp RoutineTable::allReduce(Location location, int64_t elements, AxisSet axes,
                                     llvm::StringRef cause) {
  const Type f32 = Float32Type::get(location.getContext());
  const Type type = RankedTensorType::get(elements, f32);
  auto routine = emptyRoutine(location, type, type);
  auto builder = ImplicitLocOpBuilder::atBlockEnd(location, &routine->front());
  const Value sum =
      CollectiveOp::create(builder, type, Exchange::AllReduce, routine->getArgument(0), axes,
                           meshOf(symbols_.getOp()).size(axes), 0, 0, false, cause);
  func::ReturnOp::create(builder, sum);
  return intern(std::move(routine), "sum_gradient", FusionKind::Library,
                builder.getTypeArrayAttr({f32, f32}));
}

func::FuncOp RoutineTable::intern(OwningOpRef<func::FuncOp> routine, llvm::StringRef name,
                                  FusionKind kind, ArrayAttr storage) {
  routine.get()->setAttr(exec::kKindAttribute,
                         StringAttr::get(storage.getContext(), stringifyEnum(kind)));
  routine.get()->setAttr(exec::kStorageAttribute, storage);
  std::string text;
  llvm::raw_string_ostream stream(text);
  routine->print(stream, OpPrintingFlags().useLocalScope().assumeVerified());
  func::FuncOp &known = byText_[text];
  if (!known) {
    known = routine.release();
    known.setName(name);
    symbols_.insert(known);
  }
  return known;
}

} // namespace llmc
