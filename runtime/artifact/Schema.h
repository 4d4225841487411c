// The generated FlatBuffers code, and how its types line up with those of Artifact.h.
#pragma once

#include "runtime/artifact/Artifact.h"
#include "runtime/artifact/artifact_generated.h"

#include <concepts>
#include <cstring>

namespace llmc::schema {

template <typename Stored, typename InMemory>
constexpr bool endsAt(InMemory last) {
  return static_cast<int>(Stored::MAX) == static_cast<int>(last);
}

// Enums are stored by a cast.
static_assert(endsAt<Target>(llmc::Target::Cuda));
static_assert(endsAt<DataType>(kLastDataType));
static_assert(endsAt<Reading>(llmc::Reading::Order));
static_assert(endsAt<Symbol>(llmc::Symbol::Context));
static_assert(endsAt<ArgumentKind>(llmc::Argument::Kind::Function));
static_assert(endsAt<RowKind>(llmc::RowKind::Picks));
static_assert(endsAt<CommandKind>(llmc::Command::Kind::Clear));
static_assert(endsAt<StateKind>(llmc::StateKind::PerSequence));
static_assert(endsAt<Space>(BufferRef::Space::Saved));
static_assert(endsAt<When>(llmc::When::UpdatePending));
static_assert(endsAt<Use>(llmc::Use::Training));
static_assert(endsAt<PlacementPolicy>(llmc::PlacementPolicy::Const));
static_assert(endsAt<WeightRole>(llmc::WeightRole::Adapter));
static_assert(endsAt<TrainingKind>(llmc::TrainingKind::Lora));
static_assert(endsAt<CollectiveKind>(llmc::CollectiveKind::Send));

/// The verifier does not check that the elements of a list are aligned.
template <typename Number>
Number numberAt(const flatbuffers::Vector<Number> &numbers, size_t index) {
  Number number;
  std::memcpy(&number, numbers.Data() + index * sizeof number, sizeof number);
  return number;
}

inline int64_t packOperand(const BufferRef &buffer) {
  return buffer.index << 8 | static_cast<uint8_t>(buffer.space);
}

inline BufferRef unpackOperand(int64_t word) {
  return {static_cast<BufferRef::Space>(word & 0xff), word >> 8};
}

// For each table, `visitFields` pairs its fields with the members of the struct that it stores, for
// reading and for writing. It calls visit(getter, adder, member).
#define LLMC_FIELD(field, member) visit(&Table::field, &Table::Builder::add_##field, member)
#define LLMC_TABLE(Stored)                                                                         \
  template <std::same_as<Stored> Table>                                                            \
  void visitFields(auto &item, auto &&visit)

LLMC_TABLE(CodeModule) {
  LLMC_FIELD(binary, item.binary);
  LLMC_FIELD(ptx, item.ptx);
}

LLMC_TABLE(Tie) {
  LLMC_FIELD(name, item.first);
  LLMC_FIELD(alias, item.second);
}

LLMC_TABLE(CheckpointReference) {
  LLMC_FIELD(relative_path, item.relativePath);
  LLMC_FIELD(absolute_path, item.absolutePath);
  LLMC_FIELD(optional_prefix, item.optionalPrefix);
  LLMC_FIELD(ignored_suffixes, item.ignoredSuffixes);
  LLMC_FIELD(ties, item.ties);
  LLMC_FIELD(config, item.config);
  LLMC_FIELD(departs_from_config, item.departsFromConfig);
  LLMC_FIELD(zero_centred_gains, item.zeroCentredGains);
}

LLMC_TABLE(Cut) {
  LLMC_FIELD(axis, item.axis);
  LLMC_FIELD(outer, item.outer);
}

LLMC_TABLE(Share) {
  LLMC_FIELD(first, item.first);
  LLMC_FIELD(extent, item.extent);
  LLMC_FIELD(cuts, item.cuts);
}

LLMC_TABLE(WeightPiece) {
  LLMC_FIELD(tensor, item.tensor);
  LLMC_FIELD(stored_shape, item.storedShape);
  LLMC_FIELD(transposed, item.transposed);
  LLMC_FIELD(first_source_column, item.firstSourceColumn);
  LLMC_FIELD(first_source_row, item.firstSourceRow);
  LLMC_FIELD(source_group_stride, item.sourceGroupStride);
  LLMC_FIELD(first_row, item.firstRow);
  LLMC_FIELD(group_stride, item.groupStride);
  LLMC_FIELD(row_stride, item.rowStride);
  LLMC_FIELD(groups, item.groups);
  LLMC_FIELD(rows_per_group, item.rowsPerGroup);
  LLMC_FIELD(row_share, item.rowShare);
  LLMC_FIELD(column_share, item.columnShare);
  LLMC_FIELD(owner_axes, item.ownerAxes);
  LLMC_FIELD(owner, item.owner);
  LLMC_FIELD(reading, item.reading);
}

LLMC_TABLE(Grouping) {
  LLMC_FIELD(columns, item.columns);
  LLMC_FIELD(sub_columns, item.subColumns);
  LLMC_FIELD(scale_type, item.scaleType);
  LLMC_FIELD(offsets, item.offsets);
}

LLMC_TABLE(Encoding) {
  LLMC_FIELD(element, item.element);
  LLMC_FIELD(grouping, item.grouping);
}

LLMC_TABLE(Weight) {
  LLMC_FIELD(type, item.type);
  LLMC_FIELD(rows, item.rows);
  LLMC_FIELD(columns, item.columns);
  LLMC_FIELD(pieces, item.pieces);
  LLMC_FIELD(role, item.role);
  LLMC_FIELD(shards, item.shards);
  LLMC_FIELD(grouping, item.grouping);
  LLMC_FIELD(rounding, item.rounding);
  LLMC_FIELD(stages, item.stages);
}

LLMC_TABLE(Term) {
  LLMC_FIELD(symbol, item.symbol);
  LLMC_FIELD(multiplier, item.multiplier);
  LLMC_FIELD(divisor, item.divisor);
}

LLMC_TABLE(Extent) {
  LLMC_FIELD(terms, item.terms);
  LLMC_FIELD(limit, item.limit);
}

LLMC_TABLE(Argument) {
  LLMC_FIELD(kind, item.kind);
  LLMC_FIELD(value, item.value);
  LLMC_FIELD(extent, item.extent);
  LLMC_FIELD(function, item.function);
}

LLMC_TABLE(Launch) {
  LLMC_FIELD(name, item.name);
  LLMC_FIELD(module_, item.module);
  LLMC_FIELD(grid_x, item.grid[0]);
  LLMC_FIELD(grid_y, item.grid[1]);
  LLMC_FIELD(grid_z, item.grid[2]);
  LLMC_FIELD(threads, item.threads);
  LLMC_FIELD(shared_bytes, item.sharedBytes);
  LLMC_FIELD(dependent, item.dependent);
  LLMC_FIELD(arguments, item.arguments);
  LLMC_FIELD(persistent, item.persistent);
}

LLMC_TABLE(Variant) {
  LLMC_FIELD(max_rows, item.maxRows);
  LLMC_FIELD(decode_only, item.decodeOnly);
  LLMC_FIELD(launches, item.launches);
}

LLMC_TABLE(Routine) {
  LLMC_FIELD(name, item.name);
  LLMC_FIELD(problem, item.problem);
  LLMC_FIELD(problem_operands, item.problemOperands);
  if (!item.problem.empty())
    return;
  LLMC_FIELD(variants, item.variants);
  LLMC_FIELD(scratch_bytes, item.scratchBytes);
  LLMC_FIELD(counter_bytes, item.counterBytes);
}

LLMC_TABLE(Command) {
  LLMC_FIELD(kind, item.kind);
  LLMC_FIELD(stream, item.stream);
  LLMC_FIELD(routine, item.routine);
  LLMC_FIELD(rows, item.rows);
  LLMC_FIELD(operands, item.operands);
  LLMC_FIELD(bytes, item.bytes);
  LLMC_FIELD(event, item.event);
  LLMC_FIELD(scope, item.scope);
  LLMC_FIELD(when, item.when);
}

LLMC_TABLE(Transfer) {
  LLMC_FIELD(buffer, item.buffer);
  LLMC_FIELD(rows, item.rows);
  LLMC_FIELD(row_bytes, item.rowBytes);
}

LLMC_TABLE(Program) {
  LLMC_FIELD(name, item.phase);
  LLMC_FIELD(token_buckets, item.tokenBuckets);
  LLMC_FIELD(sequence_buckets, item.sequenceBuckets);
  LLMC_FIELD(context_buckets, item.contextBuckets);
  LLMC_FIELD(pick_buckets, item.pickBuckets);
  LLMC_FIELD(arena_bytes, item.arenaBytes);
  LLMC_FIELD(host_arena_bytes, item.hostArenaBytes);
  LLMC_FIELD(commands, item.commands);
  LLMC_FIELD(arena_profile, item.arenaProfile);
  LLMC_FIELD(pool_profile, item.poolProfile);
  LLMC_FIELD(stage, item.stage);
  LLMC_FIELD(received, item.received);
  LLMC_FIELD(sent, item.sent);
  LLMC_FIELD(parcel_bytes, item.parcelBytes);
  LLMC_FIELD(saved_bytes, item.savedBytes);
}

LLMC_TABLE(StateGroup) {
  LLMC_FIELD(kind, item.kind);
  LLMC_FIELD(window, item.window);
}

LLMC_TABLE(StateBuffer) {
  LLMC_FIELD(group, item.group);
  LLMC_FIELD(type, item.type);
  LLMC_FIELD(page_bytes, item.pageBytes);
}

LLMC_TABLE(StepArray) {
  LLMC_FIELD(name, item.role);
  LLMC_FIELD(group, item.group);
}

LLMC_TABLE(FusionNote) {
  LLMC_FIELD(kind, item.kind);
  LLMC_FIELD(scope, item.scope);
  LLMC_FIELD(fused, item.fused);
  LLMC_FIELD(detail, item.detail);
}

LLMC_TABLE(CollectiveNote) {
  LLMC_FIELD(routine, item.routine);
  LLMC_FIELD(kind, item.kind);
  LLMC_FIELD(axes, item.axes);
  LLMC_FIELD(bytes_per_row, item.bytesPerRow);
  LLMC_FIELD(cause, item.cause);
}

LLMC_TABLE(TunableProblem) {
  LLMC_FIELD(text, item.text);
  LLMC_FIELD(max_rows, item.maxRows);
  LLMC_FIELD(tuned, item.tuned);
}

LLMC_TABLE(Training) {
  LLMC_FIELD(kind, item.kind);
  LLMC_FIELD(lora_rank, item.loraRank);
  LLMC_FIELD(lora_targets, item.loraTargets);
  LLMC_FIELD(recompute, item.recompute);
  LLMC_FIELD(model_flops_per_token, item.modelFlopsPerToken);
  LLMC_FIELD(attention_flops_per_pair, item.attentionFlopsPerPair);
  LLMC_FIELD(dropout, item.dropout);
  LLMC_FIELD(lora_dropout, item.loraDropout);
  LLMC_FIELD(balance, item.balance);
  LLMC_FIELD(balanced_experts, item.balancedExperts);
}

LLMC_TABLE(RoutineCost) {
  LLMC_FIELD(flops_per_row, item.flopsPerRow);
  LLMC_FIELD(flops_per_pair, item.flopsPerPair);
  LLMC_FIELD(window, item.window);
  LLMC_FIELD(fixed_bytes, item.fixedBytes);
  LLMC_FIELD(bytes_per_row, item.bytesPerRow);
  LLMC_FIELD(bytes_per_position, item.bytesPerPosition);
  LLMC_FIELD(bytes_per_expert, item.bytesPerExpert);
  LLMC_FIELD(experts, item.experts);
  LLMC_FIELD(experts_per_row, item.expertsPerRow);
  LLMC_FIELD(bytes_per_sequence, item.bytesPerSequence);
}

LLMC_TABLE(StoredArray) {
  LLMC_FIELD(array, item.array);
  LLMC_FIELD(offset, item.offset);
}

LLMC_TABLE(KeptRange) {
  LLMC_FIELD(store_offset, item.storeOffset);
  LLMC_FIELD(pool_offset, item.poolOffset);
  LLMC_FIELD(bytes, item.bytes);
}

LLMC_TABLE(Offload) {
  LLMC_FIELD(use, item.use);
  LLMC_FIELD(pool_bytes, item.poolBytes);
  LLMC_FIELD(store_bytes, item.storeBytes);
  LLMC_FIELD(arrays, item.arrays);
  LLMC_FIELD(kept, item.kept);
  LLMC_FIELD(chunk_bytes, item.chunkBytes);
  LLMC_FIELD(predicted_seconds, item.predictedSeconds);
}

LLMC_TABLE(Placement) {
  LLMC_FIELD(policy, item.policy);
  LLMC_FIELD(budget_bytes, item.budgetBytes);
  LLMC_FIELD(offloads, item.offloads);
}

LLMC_TABLE(Artifact) {
  LLMC_FIELD(model_name, item.modelName);
  LLMC_FIELD(target, item.target);
  LLMC_FIELD(architecture, item.architecture);
  LLMC_FIELD(triple, item.triple);
  LLMC_FIELD(data_type, item.dataType);
  LLMC_FIELD(vocabulary, item.vocabulary);
  LLMC_FIELD(max_batch, item.maxBatch);
  LLMC_FIELD(max_sequence_length, item.maxSequenceLength);
  LLMC_FIELD(parameters, item.parameters);
  LLMC_FIELD(streamed_weight_bytes, item.streamedWeightBytes);
  LLMC_FIELD(checkpoint, item.checkpoint);
  LLMC_FIELD(random_weights, item.randomWeights);
  LLMC_FIELD(weights, item.weights);
  LLMC_FIELD(state_groups, item.stateGroups);
  LLMC_FIELD(states, item.states);
  LLMC_FIELD(step_arrays, item.stepArrays);
  LLMC_FIELD(sampling_settings_bytes, item.samplingSettingsBytes);
  LLMC_FIELD(modules, item.modules);
  LLMC_FIELD(routines, item.routines);
  LLMC_FIELD(programs, item.programs);
  LLMC_FIELD(fusions, item.fusions);
  LLMC_FIELD(training, item.training);
  LLMC_FIELD(routine_costs, item.routineCosts);
  LLMC_FIELD(mesh, item.mesh);
  LLMC_FIELD(layout, item.layout);
  LLMC_FIELD(collectives, item.collectives);
  LLMC_FIELD(placement, item.placement);
  LLMC_FIELD(tunable_problems, item.tunableProblems);
  LLMC_FIELD(source, item.source);
  LLMC_FIELD(flags, item.flags);
  LLMC_FIELD(model_hash, item.modelHash);
  LLMC_FIELD(cache_codes, item.cacheCodes);
}

#undef LLMC_TABLE
#undef LLMC_FIELD

} // namespace llmc::schema
