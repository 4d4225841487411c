#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/States.h"
#include "compiler/Cost/Counts/MemoryProfile.h"
#include "compiler/Target/ArtifactBuilder.h"
#include "dialects/Exec/Exec.h"

#include "llvm/ADT/TypeSwitch.h"

#include <span>

using namespace mlir;

namespace llmc {
namespace {

using Space = BufferRef::Space;
using Kind = Command::Kind;

static_assert(static_cast<int>(transformer::Rows::Picks) == static_cast<int>(RowKind::Picks));

static_assert(static_cast<int>(transformer::Role::Adapter) ==
              static_cast<int>(WeightRole::Adapter));

template <typename Enum>
Enum named(std::span<const std::string_view> names, std::string_view name) {
  return static_cast<Enum>(std::ranges::find(names, name) - names.begin());
}

/// The item's place in a table, which it joins if it is new.
template <typename Item>
int32_t intern(std::vector<Item> &table, const Item &item) {
  if (!llvm::is_contained(table, item))
    table.push_back(item);
  return static_cast<int32_t>(llvm::find(table, item) - table.begin());
}

Share convertShare(exec::ShareAttr attribute) {
  if (!attribute)
    return {};
  Share share{attribute.getFirst(), attribute.getExtent()};
  for (const auto [axis, outer] :
       llvm::enumerate(cast<transformer::ShardingAttr>(attribute.getSharding()).getStates()))
    if (outer > 0)
      share.cuts.push_back({static_cast<int32_t>(axis), outer});
  std::ranges::sort(share.cuts, {}, &Cut::outer);
  return share;
}

Weight convertWeight(exec::WeightOp op) {
  const auto layout = cast<RankedTensorType>(op.getLayout());
  Weight weight{dataTypeOf(layout.getElementType()), layout.getDimSize(0), layout.getDimSize(1)};
  weight.role = static_cast<WeightRole>(op.getRole());
  weight.shards = op.getShards();
  weight.grouping = encodingOf(layout.getElementType()).grouping;
  weight.rounding = encodingNamed(op.getRounding().value_or("")).value_or(Encoding());
  for (const exec::PieceAttr piece : op.getPieces().getAsRange<exec::PieceAttr>())
    weight.pieces.push_back({.tensor = piece.getTensor().str(),
                             .storedShape = piece.getShape().asArrayRef(),
                             .transposed = piece.getTransposed(),
                             .firstSourceColumn = piece.getColumn(),
                             .firstSourceRow = piece.getFrom(),
                             .sourceGroupStride = piece.getFromGroup(),
                             .firstRow = piece.getTo(),
                             .groupStride = piece.getToGroup(),
                             .rowStride = piece.getToStep(),
                             .groups = piece.getGroups(),
                             .rowsPerGroup = piece.getRows(),
                             .rowShare = convertShare(piece.getRowShare()),
                             .columnShare = convertShare(piece.getColumnShare()),
                             .ownerAxes = static_cast<AxisSet>(piece.getOwnerAxes()),
                             .owner = piece.getOwner(),
                             .reading = static_cast<Reading>(op.getReading())});
  return weight;
}

Offload convertOffload(exec::OffloadOp op) {
  Offload offload{.use = op.getTraining() ? Use::Training : Use::Serving,
                  .poolBytes = static_cast<int64_t>(op.getPoolBytes()),
                  .storeBytes = static_cast<int64_t>(op.getStoreBytes()),
                  .chunkBytes = static_cast<int64_t>(op.getChunkBytes()),
                  .predictedSeconds = op.getSeconds().convertToDouble()};
  for (ArrayRef<int64_t> kept = op.getKept(); !kept.empty(); kept = kept.drop_front(3))
    offload.kept.push_back({kept[0], kept[1], kept[2]});
  return offload;
}

class ProgramConverter {
public:
  explicit ProgramConverter(Artifact &artifact) : artifact_(artifact) {
    for (const auto [index, routine] : llvm::enumerate(artifact.routines))
      routines_[routine.name] = index;
  }

  Program convert(exec::ProgramOp op) {
    Program program{.phase = named<Phase>(kProgramNames, op.getPhase()),
                    .tokenBuckets = *op.getTokenBuckets(),
                    .sequenceBuckets = *op.getSequenceBuckets(),
                    .contextBuckets = *op.getContextBuckets(),
                    .arenaBytes = static_cast<int64_t>(*op.getArenaBytes()),
                    .hostArenaBytes = static_cast<int64_t>(*op.getHostArenaBytes()),
                    .pickBuckets = op.getPickBuckets().value_or(ArrayRef<int64_t>()),
                    .stage = static_cast<int32_t>(op.getStage()),
                    .parcelBytes = static_cast<int64_t>(op.getParcelBytes()),
                    .savedBytes = static_cast<int64_t>(op.getSavedBytes())};
    stage_ = program.stage;
    for (Operation &each : *op.getBody())
      if (auto offloaded = dyn_cast<exec::OffloadedOp>(each))
        addOffloaded(offloaded, useOf(program.phase));
      else if (auto receive = dyn_cast<exec::ReceiveOp>(each))
        program.received.push_back(convertTransfer(receive));
      else if (auto send = dyn_cast<exec::SendOp>(each))
        program.sent.push_back(convertTransfer(send));
      else if (each.getNumResults() == 0)
        program.commands.push_back(convertCommand(&each));
    MemoryProfile profile = profileMemory(op);
    program.arenaProfile = std::move(profile.arena);
    program.poolProfile = std::move(profile.pool);
    return program;
  }

private:
  void addOffloaded(exec::OffloadedOp offloaded, Use use) {
    std::ranges::find(artifact_.placement.offloads, use, &Offload::use)
        ->arrays.push_back(
            {convertBuffer(offloaded.getArray()), static_cast<int64_t>(offloaded.getOffset())});
  }

  Transfer convertTransfer(auto op) {
    return {convertBuffer(op.getBuffer()), static_cast<RowKind>(op.getRows()),
            static_cast<int64_t>(op.getRowBytes())};
  }

  BufferRef convertBuffer(Value buffer) {
    if (auto parcel = buffer.getDefiningOp<exec::ParcelOp>())
      return {Space::Parcel, static_cast<int64_t>(parcel.getOffset())};
    if (auto saved = buffer.getDefiningOp<exec::SavedOp>())
      return {Space::Saved, static_cast<int64_t>(saved.getOffset())};
    if (auto store = buffer.getDefiningOp<exec::StoreOp>())
      return {Space::Store, static_cast<int64_t>(store.getOffset())};
    if (auto chunk = buffer.getDefiningOp<exec::ChunkOp>())
      return {Space::Pool, static_cast<int64_t>(chunk.getOffset())};
    if (auto view = buffer.getDefiningOp<exec::ViewOp>())
      return {Space::Pool,
              convertBuffer(view.getChunk()).index + static_cast<int64_t>(view.getOffset())};
    if (auto alloc = buffer.getDefiningOp<exec::AllocOp>())
      return {alloc.getHost() ? Space::HostArena : Space::Arena,
              static_cast<int64_t>(*alloc.getOffset())};
    if (auto array = buffer.getDefiningOp<exec::StepArrayOp>())
      return {Space::Step, addStepArray(array)};
    if (auto cache = buffer.getDefiningOp<exec::CacheOp>())
      return {Space::State, addState(cache)};
    if (auto state = buffer.getDefiningOp<exec::WeightStateOp>()) {
      constexpr Space kByArray[] = {Space::Gradient, Space::Master, Space::FirstMoment,
                                    Space::SecondMoment};
      return {kByArray[static_cast<int>(state.getArray())], convertBuffer(state.getWeight()).index};
    }
    auto weight = buffer.getDefiningOp<exec::WeightOp>();
    const auto [entry, isNew] =
        weights_.try_emplace({weight.getLayout(), weight.getPieces(), weight.getRole(),
                              weight.getReading(), weight.getRoundingAttr()},
                             artifact_.weights.size());
    if (isNew)
      artifact_.weights.push_back(convertWeight(weight));
    if (std::vector<int64_t> &stages = artifact_.weights[entry->second].stages;
        artifact_.mesh.stages() > 1 && !llvm::is_contained(stages, stage_))
      stages.insert(llvm::lower_bound(stages, stage_), stage_);
    return {Space::Weight, entry->second};
  }

  Command convertCommand(Operation *op) {
    Command command;
    for (const Value buffer : op->getOperands())
      command.operands.push_back(convertBuffer(buffer));
    TypeSwitch<Operation *>(op)
        .Case([&](exec::DispatchOp dispatch) {
          command.kind = dispatch.getHost() ? Kind::HostTask : Kind::Dispatch;
          command.stream = dispatch.getStream();
          command.routine = routines_.at(dispatch.getRoutine());
          command.rows = static_cast<RowKind>(dispatch.getRows());
          command.scope = dispatch.getScope();
          command.when = static_cast<When>(dispatch.getWhen());
        })
        .Case<exec::CopyOp, exec::ClearOp>([&](auto transfer) {
          command.kind = isa<exec::CopyOp>(op) ? Kind::Copy : Kind::Clear;
          command.stream = transfer.getStream();
          command.bytes = transfer.getBytes();
          command.when = static_cast<When>(transfer.getWhen());
        })
        .Case<exec::RecordOp, exec::WaitOp>([&](auto mark) {
          command.kind = isa<exec::RecordOp>(op) ? Kind::Record : Kind::Wait;
          command.stream = mark.getStream();
          command.event = mark.getEvent();
        });
    return command;
  }

  int32_t groupOf(int64_t window, bool perSequence) {
    return intern(artifact_.stateGroups,
                  stateGroupOf(window, perSequence, artifact_.maxSequenceLength));
  }

  int64_t addStepArray(exec::StepArrayOp array) {
    const auto role = named<StepRole>(kStepRoleNames, stringifyEnum(array.getArray()));
    const bool perSequence = role == StepRole::PreviousPages || role == StepRole::NextPages;
    return intern(artifact_.stepArrays,
                  {role, isByStateGroup(role) ? groupOf(array.getWindow(), perSequence) : 0});
  }

  int64_t addState(exec::CacheOp cache) {
    std::vector<StateBuffer> &states = artifact_.states;
    states.resize(std::max<size_t>(states.size(), cache.getNumber() + 1));
    const DataType paged =
        encodingNamed(artifact_.cacheCodes).value_or(Encoding{artifact_.dataType}).element;
    states[cache.getNumber()] = {groupOf(cache.getWindow(), cache.getPerSequence()),
                                 cache.getPerSequence() ? DataType::F32 : paged,
                                 pageBytesOf(cache)};
    return static_cast<int64_t>(cache.getNumber());
  }

  Artifact &artifact_;
  int64_t stage_ = 0; ///< Of the program being converted.
  llvm::StringMap<int32_t> routines_;
  DenseMap<std::tuple<Type, Attribute, transformer::Role, transformer::WeightReading, Attribute>,
           int64_t>
      weights_;
};

} // namespace

void addPrograms(ModuleOp module, Artifact &artifact) {
  for (const exec::OffloadOp offload : module.getOps<exec::OffloadOp>())
    artifact.placement.offloads.push_back(convertOffload(offload));
  artifact.stepArrays = requiredStepArrays();
  ProgramConverter converter(artifact);
  for (const exec::ProgramOp program : module.getOps<exec::ProgramOp>())
    artifact.programs.push_back(converter.convert(program));
}

} // namespace llmc
