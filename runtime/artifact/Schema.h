// The generated FlatBuffers code, and how its types line up with those of Artifact.h.
#pragma once

#include "runtime/artifact/Artifact.h"
#include "runtime/artifact/artifact_generated.h"

namespace llmc::schema {

template <typename Stored, typename InMemory>
constexpr bool endsAt(InMemory last) {
  return static_cast<int>(Stored::MAX) == static_cast<int>(last);
}

// Enums are stored by a cast.
static_assert(endsAt<Target>(llmc::Target::Cuda));
static_assert(endsAt<DataType>(llmc::DataType::F8));
static_assert(endsAt<Reading>(llmc::Reading::Units));
static_assert(endsAt<Symbol>(llmc::Symbol::Context));
static_assert(endsAt<ArgumentKind>(llmc::Argument::Kind::Function));
static_assert(endsAt<RowKind>(llmc::RowKind::Sequences));
static_assert(endsAt<CommandKind>(llmc::Command::Kind::Clear));
static_assert(endsAt<Phase>(llmc::Phase::Settle));
static_assert(endsAt<Space>(BufferRef::Space::Store));
static_assert(endsAt<When>(llmc::When::UpdatePending));
static_assert(endsAt<Use>(llmc::Use::Training));
static_assert(endsAt<PlacementPolicy>(llmc::PlacementPolicy::Const));
static_assert(endsAt<WeightRole>(llmc::WeightRole::Adapter));
static_assert(endsAt<TrainingKind>(llmc::TrainingKind::Lora));
static_assert(endsAt<CollectiveKind>(llmc::CollectiveKind::AllToAll));

inline int64_t packOperand(const BufferRef &buffer) {
  return buffer.index << 8 | static_cast<uint8_t>(buffer.space);
}

inline BufferRef unpackOperand(int64_t word) {
  return {static_cast<BufferRef::Space>(word & 0xff), word >> 8};
}

} // namespace llmc::schema
