#include "runtime/artifact/MigrateFormat1.h"

#include "kernels/problems/KernelProblem.h"

#include <bit>

namespace llmc {
namespace {

/// One call of a prebuilt CPU kernel. Its constants came in a fixed order, and so did its operands.
class Call {
public:
  explicit Call(const Launch &launch) {
    for (const Argument &argument : launch.arguments)
      if (argument.kind == Argument::Kind::Operand)
        operands.push_back(argument.value);
      else if (argument.kind == Argument::Kind::Bits)
        constants_.push_back(argument.value);
      else if (argument.kind == Argument::Kind::Function)
        function_ = argument.function;
  }

  int64_t operator[](size_t index) const {
    return index < constants_.size() ? constants_[index] : 0;
  }
  int64_t last() const { return (*this)[constants_.size() - 1]; }
  bool flag(size_t index) const { return (*this)[index] != 0; }
  DataType type(size_t index) const { return static_cast<DataType>((*this)[index]); }
  float real(size_t index) const {
    return static_cast<float>(std::bit_cast<double>((*this)[index]));
  }

  /// Its form was numbered: a call, a store, a residual addition.
  Epilogue epilogue(size_t form, int firstOperand) const {
    return {function_, static_cast<int>(operands.size()) - firstOperand,
            static_cast<Epilogue::Form>((*this)[form])};
  }

  std::vector<int64_t> operands;

private:
  std::vector<int64_t> constants_;
  std::string function_;
};

/// A gradient that was not wanted had a constant 0 in place of its operand.
HeadLossProblem headLossOf(const Launch &launch, Call &call) {
  bool wanted[2] = {};
  size_t first = 1;
  for (const size_t which : {0, 1}) {
    const size_t operand = HeadLossProblem::kInputGradient + which;
    wanted[which] = operand < launch.arguments.size() &&
                    launch.arguments[operand].kind == Argument::Kind::Operand;
    if (!wanted[which]) {
      call.operands.insert(call.operands.begin() + std::min(operand, call.operands.size()), 0);
      ++first;
    }
  }
  return {.vocabulary = call[first],
          .sizeK = call[first + 1],
          .type = call.type(first + 3),
          .softCap = call.real(first + 4),
          .inputGradient = wanted[0],
          .weightGradient = wanted[1],
          .accumulate = call.flag(first + 2)};
}

std::optional<KernelProblem> kernelProblemOf(const Launch &launch, Call &call) {
  const std::string &name = launch.name;
  if (name == "cpu.product")
    return MatmulProblem{.columns = call[0],
                         .sizeK = call[1],
                         .weightType = call.type(2),
                         .norm = static_cast<NormKind>(call[6]),
                         .epsilon = call.real(7),
                         .gainOffset = call.real(8),
                         .epilogue = call.epilogue(9, MatmulProblem::kFirstEpilogueOperand)};
  if (name == "cpu.transposed_product")
    return Transposed<MatmulProblem>{{.columns = call[0],
                                      .sizeK = call[1],
                                      .weightType = call.type(2),
                                      .epilogue = call.epilogue(3, 2)}};
  GroupedMatmulProblem grouped{1,
                               call[0],
                               call[1],
                               call[2],
                               call[3],
                               call[4] == 1,
                               call.type(5),
                               call.epilogue(6, GroupedMatmulProblem::kFirstEpilogueOperand)};
  if (name == "cpu.grouped_product")
    return grouped;
  if (name == "cpu.grouped_transposed_product")
    return Transposed<GroupedMatmulProblem>{grouped};
  if (name == "cpu.attention")
    return AttentionProblem{.heads = call[1],
                            .kvHeads = call[2],
                            .headDim = call[3],
                            .cacheType = call.type(4),
                            .scale = call.real(6),
                            .softCap = call.real(7),
                            .window = call[5]};
  if (name == "cpu.packed_attention" || name == "cpu.attention_gradient")
    return PackedAttentionProblem{.backward = name == "cpu.attention_gradient",
                                  .heads = call[0],
                                  .kvHeads = call[1],
                                  .headDim = call[2],
                                  .scale = call.real(4),
                                  .softCap = call.real(5),
                                  .window = call[3]};
  if (name == "cpu.sampling")
    return SamplingProblem{1, call[0]};
  if (name == "cpu.routing")
    return RoutingProblem{1, call[0], call[1], call.flag(2)};
  if (name == "cpu.outer_product")
    return OuterProductProblem{1, call[0], call[1], DataType::F32, call.flag(2)};
  if (name == "cpu.grouped_outer_product")
    return GroupedOuterProductProblem{1,       call[0],      call[1],       call[2],
                                      call[3], call[4] == 1, DataType::F32, call.flag(5)};
  if (name == "cpu.column_sum")
    return ColumnSumProblem{1, call[0], call.type(1), call.flag(2)};
  if (name == "cpu.scatter")
    return ScatterProblem{1, call[0], call[1], call.flag(2)};
  if (name == "cpu.head_loss")
    return headLossOf(launch, call);
  if (name == "cpu.square_sum")
    return SquareSumProblem{call[0], call[1]};
  if (name == "cpu.adamw")
    return AdamWProblem{call[0], call.type(1)};
  return std::nullopt;
}

/// The call, with "cpu.interleave" before or after it if its parts had to be arranged.
std::optional<KernelProblem> collectiveOf(const std::vector<Launch> &launches, const Mesh &mesh) {
  const auto call = std::ranges::find(launches, kCollectiveCall, &Launch::name);
  if (call == launches.end() || call->arguments.size() < 7)
    return std::nullopt;
  const std::vector<Argument> &given = call->arguments;
  const auto axes = static_cast<AxisSet>(given[3].value) & mesh.allAxes();
  if (given[5].value == sizeof(double))
    return SquareSumExchange{axes};
  const auto type = static_cast<DataType>(given[6].value);
  const bool perRow = given[4].kind == Argument::Kind::Size && !given[4].extent.terms.empty();
  return CollectiveProblem{
      .kind = static_cast<CollectiveKind>(given[2].value),
      .axes = axes,
      .ranks = mesh.size(axes),
      .width = perRow ? given[4].extent.terms[0].multiplier : given[4].value,
      .scatterRun = call == launches.begin() ? 0 : Call(launches.front()).last() / byteSize(type),
      .gatherRun = call + 1 == launches.end() ? 0 : Call(launches.back()).last() / byteSize(type),
      .type = type};
}

/// Routines held the launches of prebuilt kernels. Choices that `llmc tune` made are dropped.
void restateAsProblem(Routine &routine, const Artifact &artifact) {
  if (routine.variants.empty() || routine.variants.back().launches.empty())
    return;
  const std::vector<Launch> &launches = routine.variants.back().launches;
  Call call(launches.front());
  std::optional<KernelProblem> problem = kernelProblemOf(launches.front(), call);
  if (launches.front().name == "cpu.transposed_product" && call.operands.size() >= 2)
    call.operands.insert(call.operands.begin() + 2, 2, 0); // It was not given a norm's operands.
  if (!problem && artifact.target == Target::Cpu) {
    problem = collectiveOf(launches, artifact.mesh);
    call.operands = {0, 1};
  }
  if (problem)
    routine = {
        .name = routine.name, .problem = writeProblem(*problem), .problemOperands = call.operands};
}

/// Scratch lay at the end of the arenas. Prefill picked once for each sequence.
void migrateProgram(const schema::Program &stored, Program &program) {
  program.phase = static_cast<Phase>(stored.phase());
  if (program.phase == Phase::Prefill)
    program.pickBuckets = program.sequenceBuckets;
  for (flatbuffers::uoffset_t index = 0; index < program.commands.size(); ++index) {
    Command &command = program.commands[index];
    if (command.rows == RowKind::Sequences)
      command.rows = RowKind::Picks;
    int64_t &arena =
        command.kind == Command::Kind::HostTask ? program.hostArenaBytes : program.arenaBytes;
    if (command.runsRoutine())
      arena = std::min(arena, stored.commands()->Get(index)->scratch_offset());
  }
}

} // namespace

void migrateFormat1(const schema::Artifact &stored, Artifact &artifact) {
  // An axis of that name split tensors like any other, and kept its place.
  std::string axes = "," + flatbuffers::GetString(stored.mesh());
  if (const size_t place = axes.find(",stage="); place != std::string::npos)
    if (const Result<Mesh> renamed = Mesh::parse(axes.insert(place + 1, "_").substr(1));
        renamed.ok())
      artifact.mesh = *renamed;

  using enum StepRole;
  artifact.stepArrays.clear();
  for (const StepRole role : {Tokens, Positions, BatchSlots, CacheIndices, Targets, Starts,
                              PickRows, Settings, BlockTable, SeenTokens, LastTokens, Picked,
                              Candidates, Logprobs, LossWeights, LoraScale, Optimizer, Coordinates})
    artifact.stepArrays.push_back({role});
  artifact.samplingSettingsBytes = offsetof(SamplingSettings, bans);

  // Sliding layers kept every position, through the one block table.
  artifact.stateGroups = {{StateKind::Paged}};
  if (const auto *pageBytes = stored.cache_page_bytes())
    for (size_t index = 0; index < pageBytes->size(); ++index)
      artifact.states.push_back({0, artifact.dataType, schema::numberAt(*pageBytes, index)});

  for (flatbuffers::uoffset_t index = 0; index < artifact.programs.size(); ++index)
    migrateProgram(*stored.programs()->Get(index), artifact.programs[index]);
  for (Routine &routine : artifact.routines)
    restateAsProblem(routine, artifact);

  if (artifact.target == Target::Cuda)
    artifact.triple = "nvptx64-nvidia-cuda";
  else if (artifact.architecture.starts_with("x86-64"))
    artifact.triple = "x86_64-unknown-linux-gnu";
  if (artifact.target == Target::Cpu)
    artifact.tunableProblems.clear();
}

} // namespace llmc
