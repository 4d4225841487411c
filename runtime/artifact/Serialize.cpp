// Artifact to bytes. Equal artifacts give equal bytes.
#include "runtime/artifact/Envelope.h"
#include "runtime/artifact/Schema.h"

#include <map>

namespace llmc {
namespace {

using flatbuffers::Offset;

/// Leaves out what is empty and stores equal strings and lists of numbers once.
///
/// A table's children are written in statements of their own, since the order in which C++
/// evaluates arguments would otherwise decide the file's layout.
class Writer {
public:
  std::string_view finish(const Artifact &artifact) {
    builder_.Finish(write(artifact));
    return {reinterpret_cast<const char *>(builder_.GetBufferPointer()), builder_.GetSize()};
  }

private:
  Offset<flatbuffers::String> write(const std::string &text) {
    return text.empty() ? 0 : builder_.CreateSharedString(text);
  }

  Offset<flatbuffers::Vector<int64_t>> write(const std::vector<int64_t> &numbers) {
    auto &offset = numberLists_[numbers];
    if (offset.IsNull() && !numbers.empty())
      offset = builder_.CreateVector(numbers);
    return offset;
  }

  Offset<schema::CodeModule> write(const CodeModule &module) {
    const auto binary = builder_.CreateVector(
        reinterpret_cast<const uint8_t *>(module.binary.data()), module.binary.size());
    return schema::CreateCodeModule(builder_, binary, write(module.ptx));
  }

  Offset<schema::Tie> write(const std::pair<std::string, std::string> &tie) {
    const auto name = write(tie.first);
    return schema::CreateTie(builder_, name, write(tie.second));
  }

  Offset<schema::CheckpointReference> write(const CheckpointReference &checkpoint) {
    const auto relative = write(checkpoint.relativePath);
    const auto absolute = write(checkpoint.absolutePath);
    const auto prefix = write(checkpoint.optionalPrefix);
    const auto suffixes = builder_.CreateVectorOfStrings(checkpoint.ignoredSuffixes);
    const auto ties = list<schema::Tie>(checkpoint.ties);
    return schema::CreateCheckpointReference(builder_, relative, absolute, prefix, suffixes, ties,
                                             write(checkpoint.config),
                                             checkpoint.departsFromConfig);
  }

  Offset<schema::Cut> write(const Cut &cut) {
    return schema::CreateCut(builder_, cut.axis, cut.outer);
  }

  Offset<schema::Share> write(const Share &share) {
    if (share == Share())
      return 0;
    return schema::CreateShare(builder_, share.first, share.extent, list<schema::Cut>(share.cuts));
  }

  Offset<schema::WeightPiece> write(const WeightPiece &piece) {
    const auto tensor = write(piece.tensor);
    const auto rowShare = write(piece.rowShare);
    const auto columnShare = write(piece.columnShare);
    return schema::CreateWeightPiece(
        builder_, tensor, write(piece.storedShape), piece.transposed, piece.firstSourceColumn,
        piece.firstSourceRow, piece.sourceGroupStride, piece.firstRow, piece.groupStride,
        piece.rowStride, piece.groups, piece.rowsPerGroup, rowShare, columnShare, piece.ownerAxes,
        piece.owner, static_cast<schema::Reading>(piece.reading));
  }

  Offset<schema::Weight> write(const Weight &weight) {
    return schema::CreateWeight(builder_, static_cast<schema::DataType>(weight.type), weight.rows,
                                weight.columns, list<schema::WeightPiece>(weight.pieces),
                                static_cast<schema::WeightRole>(weight.role), weight.shards);
  }

  Offset<schema::Term> write(const Extent::Term &term) {
    return schema::CreateTerm(builder_, static_cast<schema::Symbol>(term.symbol), term.multiplier,
                              term.divisor);
  }

  Offset<schema::Extent> write(const Extent &extent) {
    if (extent == Extent())
      return 0;
    return schema::CreateExtent(builder_, list<schema::Term>(extent.terms), extent.limit);
  }

  Offset<schema::Argument> write(const Argument &argument) {
    const auto extent = write(argument.extent);
    return schema::CreateArgument(builder_, static_cast<schema::ArgumentKind>(argument.kind),
                                  argument.value, extent, write(argument.function));
  }

  Offset<schema::Launch> write(const Launch &launch) {
    const auto name = write(launch.name);
    const std::array grid{write(launch.grid[0]), write(launch.grid[1]), write(launch.grid[2])};
    return schema::CreateLaunch(builder_, name, launch.module, grid[0], grid[1], grid[2],
                                launch.threads, launch.sharedBytes, launch.dependent,
                                list<schema::Argument>(launch.arguments), launch.persistent);
  }

  Offset<schema::Variant> write(const Variant &variant) {
    return schema::CreateVariant(builder_, variant.maxRows, variant.decodeOnly,
                                 list<schema::Launch>(variant.launches));
  }

  Offset<schema::Routine> write(const Routine &routine) {
    const auto name = write(routine.name);
    return schema::CreateRoutine(builder_, name, list<schema::Variant>(routine.variants),
                                 routine.scratchBytes, routine.counterBytes);
  }

  Offset<schema::Command> write(const Command &command) {
    std::vector<int64_t> words(command.operands.size());
    std::ranges::transform(command.operands, words.begin(), schema::packOperand);
    const auto operands = write(words);
    return schema::CreateCommand(
        builder_, static_cast<schema::CommandKind>(command.kind), command.stream, command.routine,
        static_cast<schema::RowKind>(command.rows), operands, command.scratchOffset, command.bytes,
        command.event, write(command.scope), static_cast<schema::When>(command.when));
  }

  Offset<schema::Program> write(const Program &program) {
    const auto tokens = write(program.tokenBuckets);
    const auto sequences = write(program.sequenceBuckets);
    const auto contexts = write(program.contextBuckets);
    const auto arenaProfile = write(program.arenaProfile);
    const auto poolProfile = write(program.poolProfile);
    return schema::CreateProgram(builder_, static_cast<schema::Phase>(program.phase), tokens,
                                 sequences, contexts, program.arenaBytes, program.hostArenaBytes,
                                 list<schema::Command>(program.commands), arenaProfile,
                                 poolProfile);
  }

  Offset<schema::StoredArray> write(const StoredArray &stored) {
    return schema::CreateStoredArray(builder_, schema::packOperand(stored.array), stored.offset);
  }

  Offset<schema::KeptRange> write(const KeptRange &range) {
    return schema::CreateKeptRange(builder_, range.storeOffset, range.poolOffset, range.bytes);
  }

  Offset<schema::Offload> write(const Offload &offload) {
    const auto arrays = list<schema::StoredArray>(offload.arrays);
    return schema::CreateOffload(builder_, static_cast<schema::Use>(offload.use), offload.poolBytes,
                                 offload.storeBytes, arrays, list<schema::KeptRange>(offload.kept),
                                 offload.chunkBytes, offload.predictedSeconds);
  }

  Offset<schema::Placement> write(const Placement &placement) {
    if (placement == Placement())
      return 0;
    return schema::CreatePlacement(builder_, static_cast<schema::PlacementPolicy>(placement.policy),
                                   placement.budgetBytes,
                                   list<schema::Offload>(placement.offloads));
  }

  Offset<schema::FusionNote> write(const FusionNote &note) {
    const auto kind = write(note.kind);
    const auto scope = write(note.scope);
    return schema::CreateFusionNote(builder_, kind, scope, note.fused, write(note.detail));
  }

  Offset<schema::CollectiveNote> write(const CollectiveNote &note) {
    return schema::CreateCollectiveNote(builder_, note.routine,
                                        static_cast<schema::CollectiveKind>(note.kind), note.axes,
                                        note.bytesPerRow, write(note.cause));
  }

  Offset<schema::TunableProblem> write(const TunableProblem &problem) {
    return schema::CreateTunableProblem(builder_, write(problem.text), problem.maxRows,
                                        problem.tuned);
  }

  Offset<schema::Training> write(const Training &training) {
    if (training == Training())
      return 0;
    return schema::CreateTraining(
        builder_, static_cast<schema::TrainingKind>(training.kind), training.loraRank,
        builder_.CreateVectorOfStrings(training.loraTargets), training.recompute,
        training.modelFlopsPerToken, training.attentionFlopsPerPair);
  }

  Offset<schema::RoutineCost> write(const RoutineCost &cost) {
    return schema::CreateRoutineCost(builder_, cost.flopsPerRow, cost.flopsPerPair, cost.window,
                                     cost.fixedBytes, cost.bytesPerRow, cost.bytesPerPosition,
                                     cost.bytesPerExpert, cost.experts, cost.expertsPerRow);
  }

  Offset<schema::Artifact> write(const Artifact &artifact) {
    const auto name = write(artifact.modelName);
    const auto architecture = write(artifact.architecture);
    const auto checkpoint = write(artifact.checkpoint);
    const auto weights = list<schema::Weight>(artifact.weights);
    const auto cachePageBytes = write(artifact.cachePageBytes);
    const auto modules = list<schema::CodeModule>(artifact.modules);
    const auto routines = list<schema::Routine>(artifact.routines);
    const auto programs = list<schema::Program>(artifact.programs);
    const auto fusions = list<schema::FusionNote>(artifact.fusions);
    const auto training = write(artifact.training);
    const auto costs = list<schema::RoutineCost>(artifact.routineCosts);
    const auto mesh = write(artifact.mesh.text());
    const auto layout = write(artifact.layout);
    const auto collectives = list<schema::CollectiveNote>(artifact.collectives);
    const auto problems = list<schema::TunableProblem>(artifact.tunableProblems);
    const auto placement = write(artifact.placement);
    const auto source = write(artifact.source);
    return schema::CreateArtifact(
        builder_, name, static_cast<schema::Target>(artifact.target), architecture,
        static_cast<schema::DataType>(artifact.dataType), artifact.vocabulary, artifact.maxBatch,
        artifact.maxSequenceLength, artifact.parameters, artifact.streamedWeightBytes, checkpoint,
        artifact.randomWeights, weights, cachePageBytes, modules, routines, programs, fusions,
        training, costs, mesh, layout, collectives, placement, problems, source, artifact.modelHash,
        artifact.samplerBans);
  }

  template <typename Table, typename Item>
  Offset<flatbuffers::Vector<Offset<Table>>> list(const std::vector<Item> &items) {
    std::vector<Offset<Table>> tables;
    tables.reserve(items.size());
    for (const Item &item : items)
      tables.push_back(write(item));
    return tables.empty() ? 0 : builder_.CreateVector(tables);
  }

  flatbuffers::FlatBufferBuilder builder_;
  std::map<std::vector<int64_t>, Offset<flatbuffers::Vector<int64_t>>> numberLists_;
};

} // namespace

std::string serializeArtifact(const Artifact &artifact) {
  return sealEnvelope(Writer().finish(artifact));
}

} // namespace llmc
