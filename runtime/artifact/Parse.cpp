// Bytes to Artifact.
#include "runtime/artifact/Envelope.h"
#include "runtime/artifact/Limits.h"
#include "runtime/artifact/Schema.h"
#include "runtime/base/Files.h"

#include <cstring>

namespace llmc {
namespace {

/// Copies a verified FlatBuffer's contents, whatever their values.
///
/// Many offsets may point at one string or list, so a small file can describe a vast artifact.
/// Every copy is therefore paid for from a budget, and nothing more is copied once that is spent.
class Reader {
public:
  explicit Reader(size_t payloadBytes) : budget_(kExpansion * static_cast<int64_t>(payloadBytes)) {}

  bool overspent() const { return budget_ < 0; }

  Artifact read(const schema::Artifact *stored, Mesh mesh) {
    return {.modelName = read(stored->model_name()),
            .target = static_cast<Target>(stored->target()),
            .architecture = read(stored->architecture()),
            .dataType = static_cast<DataType>(stored->data_type()),
            .vocabulary = stored->vocabulary(),
            .maxBatch = stored->max_batch(),
            .maxSequenceLength = stored->max_sequence_length(),
            .parameters = stored->parameters(),
            .streamedWeightBytes = stored->streamed_weight_bytes(),
            .checkpoint = read(stored->checkpoint()),
            .randomWeights = stored->random_weights(),
            .weights = list<Weight>(stored->weights()),
            .cachePageBytes = read(stored->cache_page_bytes()),
            .modules = list<CodeModule>(stored->modules()),
            .routines = list<Routine>(stored->routines()),
            .programs = list<Program>(stored->programs()),
            .fusions = list<FusionNote>(stored->fusions()),
            .training = read(stored->training()),
            .routineCosts = list<RoutineCost>(stored->routine_costs()),
            .mesh = std::move(mesh),
            .layout = read(stored->layout()),
            .collectives = list<CollectiveNote>(stored->collectives()),
            .placement = read(stored->placement()),
            .tunableProblems = list<TunableProblem>(stored->tunable_problems()),
            .source = read(stored->source()),
            .modelHash = stored->model_hash(),
            .samplerBans = stored->sampler_bans()};
  }

private:
  static constexpr int64_t kExpansion = 64;

  bool afford(size_t bytes) {
    budget_ -= static_cast<int64_t>(bytes);
    return !overspent();
  }

  std::string read(const flatbuffers::String *text) {
    return text && afford(text->size()) ? text->str() : "";
  }

  std::string read(const flatbuffers::Vector<uint8_t> *bytes) {
    if (!bytes || !afford(bytes->size()))
      return {};
    return {reinterpret_cast<const char *>(bytes->data()), bytes->size()};
  }

  std::vector<int64_t> read(const flatbuffers::Vector<int64_t> *stored) {
    if (!stored || stored->size() == 0 || !afford(stored->size() * sizeof(int64_t)))
      return {};
    // The verifier does not check that the elements of a list are aligned.
    std::vector<int64_t> numbers(stored->size());
    std::memcpy(numbers.data(), stored->Data(), numbers.size() * sizeof(int64_t));
    return numbers;
  }

  CodeModule read(const schema::CodeModule *stored) {
    return {read(stored->binary()), read(stored->ptx())};
  }

  std::pair<std::string, std::string> read(const schema::Tie *stored) {
    return {read(stored->name()), read(stored->alias())};
  }

  CheckpointReference read(const schema::CheckpointReference *stored) {
    return {.relativePath = read(stored->relative_path()),
            .absolutePath = read(stored->absolute_path()),
            .optionalPrefix = read(stored->optional_prefix()),
            .ignoredSuffixes = list<std::string>(stored->ignored_suffixes()),
            .ties = list<std::pair<std::string, std::string>>(stored->ties()),
            .config = read(stored->config()),
            .departsFromConfig = stored->departs_from_config()};
  }

  static Cut read(const schema::Cut *stored) { return {stored->axis(), stored->outer()}; }

  Share read(const schema::Share *stored) {
    return stored ? Share{stored->first(), stored->extent(), list<Cut>(stored->cuts())} : Share();
  }

  WeightPiece read(const schema::WeightPiece *stored) {
    return {.tensor = read(stored->tensor()),
            .storedShape = read(stored->stored_shape()),
            .transposed = stored->transposed(),
            .firstSourceColumn = stored->first_source_column(),
            .firstSourceRow = stored->first_source_row(),
            .sourceGroupStride = stored->source_group_stride(),
            .firstRow = stored->first_row(),
            .groupStride = stored->group_stride(),
            .rowStride = stored->row_stride(),
            .groups = stored->groups(),
            .rowsPerGroup = stored->rows_per_group(),
            .rowShare = read(stored->row_share()),
            .columnShare = read(stored->column_share()),
            .ownerAxes = stored->owner_axes(),
            .owner = stored->owner(),
            .reading = static_cast<Reading>(stored->reading())};
  }

  Weight read(const schema::Weight *stored) {
    return {.type = static_cast<DataType>(stored->type()),
            .rows = stored->rows(),
            .columns = stored->columns(),
            .pieces = list<WeightPiece>(stored->pieces()),
            .role = static_cast<WeightRole>(stored->role()),
            .shards = stored->shards()};
  }

  static Extent::Term read(const schema::Term *stored) {
    return {static_cast<Symbol>(stored->symbol()), stored->multiplier(), stored->divisor()};
  }

  Extent read(const schema::Extent *stored) {
    return stored ? Extent{list<Extent::Term>(stored->terms()), stored->limit()} : Extent();
  }

  Argument read(const schema::Argument *stored) {
    return {.kind = static_cast<Argument::Kind>(stored->kind()),
            .value = stored->value(),
            .extent = read(stored->extent()),
            .function = read(stored->function())};
  }

  Launch read(const schema::Launch *stored) {
    return {.name = read(stored->name()),
            .module = stored->module_(),
            .grid = {read(stored->grid_x()), read(stored->grid_y()), read(stored->grid_z())},
            .threads = stored->threads(),
            .sharedBytes = stored->shared_bytes(),
            .dependent = stored->dependent(),
            .arguments = list<Argument>(stored->arguments()),
            .persistent = stored->persistent()};
  }

  Variant read(const schema::Variant *stored) {
    return {stored->max_rows(), stored->decode_only(), list<Launch>(stored->launches())};
  }

  Routine read(const schema::Routine *stored) {
    return {.name = read(stored->name()),
            .variants = list<Variant>(stored->variants()),
            .scratchBytes = stored->scratch_bytes(),
            .counterBytes = stored->counter_bytes()};
  }

  Command read(const schema::Command *stored) {
    const std::vector<int64_t> words = read(stored->operands());
    std::vector<BufferRef> operands(words.size());
    std::ranges::transform(words, operands.begin(), schema::unpackOperand);
    return {.kind = static_cast<Command::Kind>(stored->kind()),
            .stream = stored->stream(),
            .routine = stored->routine(),
            .rows = static_cast<RowKind>(stored->rows()),
            .operands = std::move(operands),
            .scratchOffset = stored->scratch_offset(),
            .bytes = stored->bytes(),
            .event = stored->event(),
            .scope = read(stored->scope()),
            .when = static_cast<When>(stored->when())};
  }

  Program read(const schema::Program *stored) {
    return {.phase = static_cast<Phase>(stored->phase()),
            .tokenBuckets = read(stored->token_buckets()),
            .sequenceBuckets = read(stored->sequence_buckets()),
            .contextBuckets = read(stored->context_buckets()),
            .arenaBytes = stored->arena_bytes(),
            .hostArenaBytes = stored->host_arena_bytes(),
            .commands = list<Command>(stored->commands()),
            .arenaProfile = read(stored->arena_profile()),
            .poolProfile = read(stored->pool_profile())};
  }

  static StoredArray read(const schema::StoredArray *stored) {
    return {schema::unpackOperand(stored->array()), stored->offset()};
  }

  static KeptRange read(const schema::KeptRange *stored) {
    return {stored->store_offset(), stored->pool_offset(), stored->bytes()};
  }

  Offload read(const schema::Offload *stored) {
    return {.use = static_cast<Use>(stored->use()),
            .poolBytes = stored->pool_bytes(),
            .storeBytes = stored->store_bytes(),
            .arrays = list<StoredArray>(stored->arrays()),
            .kept = list<KeptRange>(stored->kept()),
            .chunkBytes = stored->chunk_bytes(),
            .predictedSeconds = stored->predicted_seconds()};
  }

  Placement read(const schema::Placement *stored) {
    if (!stored)
      return {};
    return {static_cast<PlacementPolicy>(stored->policy()), stored->budget_bytes(),
            list<Offload>(stored->offloads())};
  }

  FusionNote read(const schema::FusionNote *stored) {
    return {read(stored->kind()), read(stored->scope()), stored->fused(), read(stored->detail())};
  }

  CollectiveNote read(const schema::CollectiveNote *stored) {
    return {.routine = stored->routine(),
            .kind = static_cast<CollectiveKind>(stored->kind()),
            .axes = stored->axes(),
            .bytesPerRow = stored->bytes_per_row(),
            .cause = read(stored->cause())};
  }

  TunableProblem read(const schema::TunableProblem *stored) {
    return {read(stored->text()), stored->max_rows(), stored->tuned()};
  }

  static RoutineCost read(const schema::RoutineCost *stored) {
    return {.flopsPerRow = stored->flops_per_row(),
            .flopsPerPair = stored->flops_per_pair(),
            .window = stored->window(),
            .fixedBytes = stored->fixed_bytes(),
            .bytesPerRow = stored->bytes_per_row(),
            .bytesPerPosition = stored->bytes_per_position(),
            .bytesPerExpert = stored->bytes_per_expert(),
            .experts = stored->experts(),
            .expertsPerRow = stored->experts_per_row()};
  }

  Training read(const schema::Training *stored) {
    if (!stored)
      return {};
    return {.kind = static_cast<TrainingKind>(stored->kind()),
            .loraRank = stored->lora_rank(),
            .loraTargets = list<std::string>(stored->lora_targets()),
            .recompute = stored->recompute(),
            .modelFlopsPerToken = stored->model_flops_per_token(),
            .attentionFlopsPerPair = stored->attention_flops_per_pair()};
  }

  template <typename Item, typename Table>
  std::vector<Item> list(const flatbuffers::Vector<flatbuffers::Offset<Table>> *tables) {
    std::vector<Item> items;
    if (!tables || !afford(tables->size() * sizeof(Item)))
      return items;
    items.reserve(tables->size());
    for (const Table *table : *tables)
      items.push_back(read(table));
    return items;
  }

  int64_t budget_;
};

Result<Artifact> decode(std::string_view payload) {
  // FlatBuffers reads numbers in place, so it needs them aligned.
  std::vector<uint64_t> aligned(payload.size() / sizeof(uint64_t) + 1);
  std::memcpy(aligned.data(), payload.data(), payload.size());
  constexpr int kMaxDepth = 16;
  const auto maxTables = static_cast<flatbuffers::uoffset_t>(payload.size() / sizeof(uint32_t));
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t *>(aligned.data()), payload.size(),
                                 kMaxDepth, maxTables);
  if (!schema::VerifyArtifactBuffer(verifier))
    return fail("its tables are malformed");

  const schema::Artifact *stored = schema::GetArtifact(aligned.data());
  LLMC_ASSIGN(Mesh mesh, Mesh::parse(flatbuffers::GetStringView(stored->mesh())));
  Reader reader(payload.size());
  Artifact artifact = reader.read(stored, std::move(mesh));
  if (reader.overspent())
    return fail("it describes far more than a file of its size can hold");
  LLMC_TRY(validateArtifact(artifact));
  return artifact;
}

} // namespace

Result<Artifact> parseArtifact(std::string_view bytes) {
  if (std::ssize(bytes) > limits::kArtifactBytes)
    return fail("the artifact has {} bytes; the limit is {}", bytes.size(), limits::kArtifactBytes);
  LLMC_ASSIGN(const std::string_view payload, openEnvelope(bytes));
  return decode(payload).within("the artifact is invalid");
}

Result<Artifact> readArtifact(const std::filesystem::path &path) {
  std::error_code error;
  if (std::filesystem::is_directory(path, error))
    return fail("{} is a folder, not an llmc artifact; `llmc compile` makes one from a model",
                path.string());
  if (const uintmax_t size = std::filesystem::file_size(path, error);
      !error && size > limits::kArtifactBytes)
    return fail("{} is not an llmc artifact: it has {} bytes, and their limit is {}", path.string(),
                size, limits::kArtifactBytes);
  LLMC_ASSIGN(const std::string bytes, readFile(path, limits::kArtifactBytes));
  return parseArtifact(bytes).within(path.string());
}

} // namespace llmc
