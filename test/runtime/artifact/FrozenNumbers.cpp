// The numbers that released artifacts hold. Add to this file, and change nothing.
#include "runtime/artifact/Artifact.h"

namespace llmc {
namespace {

template <typename Enum>
constexpr bool countFromZero(std::initializer_list<Enum> values) {
  int next = 0;
  for (const Enum value : values)
    if (static_cast<int>(value) != next++)
      return false;
  return true;
}

using Step = StepBuffer;
using Space = BufferRef::Space;
using Action = Command::Kind;

static_assert(countFromZero({Step::Tokens, Step::Positions, Step::BatchSlots, Step::Slots,
                             Step::Targets, Step::Starts, Step::LastRows, Step::Settings,
                             Step::BlockTable, Step::SeenTokens, Step::LastTokens, Step::Picked,
                             Step::Candidates, Step::Logprobs, Step::LossWeights, Step::LoraScale,
                             Step::Optimizer, Step::Coordinates}));
static_assert(countFromZero({Space::Weight, Space::Arena, Space::HostArena, Space::Cache,
                             Space::Step, Space::Gradient, Space::Master, Space::FirstMoment,
                             Space::SecondMoment, Space::Pool, Space::Store}));
static_assert(countFromZero({Action::Dispatch, Action::HostTask, Action::Copy, Action::Record,
                             Action::Wait, Action::Clear}));
static_assert(countFromZero({Phase::Prefill, Phase::Decode, Phase::Score, Phase::Train,
                             Phase::Evaluate, Phase::Update, Phase::Settle}));
static_assert(countFromZero({RowKind::One, RowKind::Tokens, RowKind::Sequences}));
static_assert(countFromZero({When::Always, When::FirstPass, When::LaterPass, When::UpdatePending}));
static_assert(countFromZero({Reading::Values, Reading::InUnits, Reading::Units}));
static_assert(countFromZero({WeightRole::Frozen, WeightRole::Trained, WeightRole::Adapter}));
static_assert(countFromZero({TrainingKind::None, TrainingKind::Full, TrainingKind::Lora}));
static_assert(countFromZero({PlacementPolicy::Auto, PlacementPolicy::Cuda, PlacementPolicy::Cpu,
                             PlacementPolicy::Const}));
static_assert(countFromZero({Target::Cpu, Target::Cuda}));
static_assert(countFromZero({Use::Serving, Use::Training}));

} // namespace
} // namespace llmc
