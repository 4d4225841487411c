// Runs the plans of random programs on a model of the machine, in random orders that their events
// allow, beside a run that keeps everything on the device.
#include "compiler/Transforms/Placement/Streams.h"

#include <gtest/gtest.h>

#include <deque>
#include <random>
#include <set>

namespace llmc::placement {
namespace {

using Random = std::mt19937;
/// Stands for the contents of one element. Every write changes it in a way of its own.
using Value = uint32_t;
/// Memory is modelled in units of the smallest element.
constexpr int64_t kUnit = 2;
constexpr Value kJunk = 0xdeadbeef;

int64_t between(Random &random, int64_t least, int64_t most) {
  return least + static_cast<int64_t>(random() % (most - least + 1));
}

Value mix(Value one, Value other) { return (one ^ other * 0x9e3779b9) * 0x85ebca6b + 1; }

/// Takes and gives an element's weight, master, gradient and moments. Padding stays zero.
std::array<Value, kArrayCount> updated(std::array<Value, kArrayCount> old) {
  if (old[kMaster] == 0)
    return old;
  const Value first = mix(old[kFirstMoment], old[kGradient]);
  const Value second = mix(old[kSecondMoment], first);
  const Value master = mix(old[kMaster], second) | 1;
  return {master, master, 0, first, second};
}

Problem randomProblem(Random &random) {
  Problem problem{.rates = {1e3, 1e2, std::pow(10.0, between(random, 1, 4))},
                  .updateSite = static_cast<UpdateSite>(between(random, 0, 2)),
                  .onlyWhatIsInUse = between(random, 0, 3) == 0};
  const int64_t learning = between(random, 0, 4); // In quarters.
  const int64_t count = between(random, 1, 40);
  for (int64_t index = 0; index < count; ++index)
    problem.tensors.push_back({between(random, 0, 2) == 0 ? DataType::F32 : DataType::BF16,
                               between(random, 1, between(random, 0, 5) == 0 ? 6000 : 300),
                               between(random, 0, 3) >= learning ? WeightRole::Frozen
                               : learning == 1                   ? WeightRole::Adapter
                                                                 : WeightRole::Trained});
  problem.programs.resize(2);
  for (std::vector<Work> &program : problem.programs) {
    program.resize(between(random, 1, 60));
    for (Work &work : program) {
      work.seconds = static_cast<double>(between(random, 0, 100));
      for (int64_t left = between(random, 0, 4); left > 0; --left) {
        const auto tensor = static_cast<int32_t>(between(random, 0, count - 1));
        work.accesses.push_back({tensor, &program == &problem.programs.front() &&
                                             problem.tensors[tensor].learns() &&
                                             between(random, 0, 1) == 0});
      }
    }
  }
  const int64_t least = leastBudget(problem);
  problem.budgetBytes = between(random, 0, 3) == 0
                            ? least
                            : between(random, least, std::max(least, residentBytes(problem)));
  return problem;
}

/// What every read should find: the same run with nothing moved and nothing deferred.
struct Reference {
  std::vector<std::vector<std::array<Value, kArrayCount>>> tensors;

  Value digest(int32_t tensor, Array array) const {
    Value sum = 0;
    for (const auto &element : tensors[tensor])
      sum = mix(sum, element[array]);
    return sum;
  }
};

class Machine {
public:
  Machine(const Problem &problem, Random &random)
      : problem_(problem), plan_(choosePlan(problem)), random_(random),
        pool_(plan_.poolBytes / kUnit, kJunk), store_(plan_.storeBytes / kUnit) {
    for (int32_t tensor = 0; tensor < std::ssize(problem.tensors); ++tensor) {
      auto &elements = reference_.tensors.emplace_back(problem.tensors[tensor].elements);
      for (int64_t index = 0; index < std::ssize(elements); ++index) {
        elements[index][kWeight] = elements[index][kMaster] = random() | 1;
        for (const Array array : {kWeight, kMaster})
          if (isStored(tensor, array))
            stored(tensor, array, index) = elements[index][array];
      }
    }
    for (const Pack &pack : plan_.packs)
      if (pack.tier == Tier::Both)
        std::copy_n(&store_[pack.storeOffsets[kWeight] / kUnit], pack.bytes(kWeight) / kUnit,
                    &pool_[pack.poolOffset / kUnit]);
    schedules_ = {scheduleProgram(problem, plan_, 0), scheduleProgram(problem, plan_, 1),
                  scheduleSettling(plan_)};
  }

  const Plan &plan() const { return plan_; }

  void runPass() {
    run(0, state_);
    state_ = {.first = false};
  }

  void update() {
    for (int32_t tensor = 0; tensor < std::ssize(problem_.tensors); ++tensor)
      if (problem_.tensors[tensor].learns())
        std::ranges::transform(reference_.tensors[tensor], reference_.tensors[tensor].begin(),
                               updated);
    state_ = {.first = true, .updatePending = true};
  }

  void settleAndEvaluate() {
    if (std::exchange(state_.updatePending, false))
      run(2, {});
    run(1, {});
    for (int32_t tensor = 0; tensor < std::ssize(problem_.tensors); ++tensor)
      for (const Array array : {kWeight, kMaster, kFirstMoment, kSecondMoment})
        for (int64_t index = 0; index < problem_.tensors[tensor].elements; ++index)
          if (isStored(tensor, array))
            ASSERT_EQ(stored(tensor, array, index), reference_.tensors[tensor][index][array])
                << "an update of tensor " << tensor << " was lost";
  }

private:
  bool isStored(int32_t tensor, Array array) const {
    return plan_.packOf(tensor).tier != Tier::Device && plan_.packOf(tensor).has(array);
  }

  Value &stored(int32_t tensor, Array array, int64_t index) {
    const Pack &pack = plan_.packOf(tensor);
    const int64_t element = plan_.members[tensor].firstElement + index;
    return store_.at((pack.storeOffsets[array] + element * pack.elementBytes(array)) / kUnit);
  }

  std::span<Value> unitsOf(const Operand &operand) {
    std::vector<Value> &memory = operand.stay == Operand::kInStore ? store_ : pool_;
    if (operand.offset < 0 || operand.offset + operand.bytes > std::ssize(memory) * kUnit)
      throw std::out_of_range("an operand lies outside its memory");
    return std::span(memory).subspan(operand.offset / kUnit, operand.bytes / kUnit);
  }

  /// Streams take turns at random, each for a random while, so any may get far ahead.
  void run(size_t program, PassState state) {
    std::array<std::deque<const Step *>, kStreamCount> streams;
    for (const Step &step : schedules_[program].steps)
      streams[step.stream].push_back(&step);
    std::fill(pool_.begin() + plan_.firstChunkOffset / kUnit, pool_.end(), kJunk);
    std::set<int32_t> marked;
    summed_.clear();
    const auto isReady = [&](const std::deque<const Step *> &stream) {
      return !stream.empty() &&
             (stream.front()->kind != Step::Kind::Wait || marked.contains(stream.front()->index));
    };
    while (std::ranges::any_of(streams, isReady)) {
      auto &stream = streams[between(random_, 0, kStreamCount - 1)];
      for (int64_t left = between(random_, 1, 30); left > 0 && isReady(stream); --left) {
        const Step &step = *stream.front();
        stream.pop_front();
        if (step.kind == Step::Kind::Record)
          marked.insert(step.index);
        if (state.admits(step.when))
          execute(step, program);
      }
    }
    for (const auto &stream : streams)
      ASSERT_TRUE(stream.empty()) << "the streams wait for each other";
    for (int32_t tensor = 0; tensor < std::ssize(problem_.tensors) && program == 0; ++tensor)
      if (isStored(tensor, kGradient))
        ASSERT_EQ(summed_[tensor], std::vector{reference_.digest(tensor, kGradient)})
            << "the whole gradient of tensor " << tensor << " must be summed once";
  }

  void execute(const Step &step, size_t program) {
    if (step.kind == Step::Kind::Work) {
      const std::vector<Access> &accesses = problem_.programs[program][step.index].accesses;
      for (size_t index = 0; index < accesses.size(); ++index)
        access(accesses[index], step.operands.at(index));
    } else if (step.kind == Step::Kind::SquareSum) {
      summed_[step.index].push_back(digest(step.operands[0], sizeof(float)));
    } else if (step.kind == Step::Kind::AdamW) {
      applyAdamW(step);
    } else if (step.kind == Step::Kind::Copy) {
      ASSERT_EQ(step.operands[0].bytes, step.operands[1].bytes);
      std::ranges::copy(unitsOf(step.operands[0]), unitsOf(step.operands[1]).begin());
    } else if (step.kind == Step::Kind::Clear) {
      std::ranges::fill(unitsOf(step.operands[0]), 0);
    }
  }

  Value digest(const Operand &operand, int64_t elementBytes) {
    const std::span<Value> units = unitsOf(operand);
    Value sum = 0;
    for (size_t unit = 0; unit < units.size(); unit += elementBytes / kUnit)
      sum = mix(sum, units[unit]);
    return sum;
  }

  void access(const Access &access, const Operand &operand) {
    const Array array = access.gradient ? kGradient : kWeight;
    ASSERT_EQ(operand.stay >= 0, isStored(access.tensor, array));
    const int64_t width = plan_.packOf(access.tensor).elementBytes(array);
    if (operand.stay >= 0)
      ASSERT_EQ(digest(operand, width), reference_.digest(access.tensor, array))
          << "tensor " << access.tensor << " is absent or stale";
    auto &elements = reference_.tensors[access.tensor];
    for (int64_t index = 0; index < std::ssize(elements) && access.gradient; ++index) {
      const Value addend = random_();
      elements[index][kGradient] += addend;
      if (operand.stay >= 0)
        unitsOf(operand)[index * width / kUnit] += addend;
    }
  }

  void applyAdamW(const Step &step) {
    const Pack &pack = plan_.packs[step.index];
    for (const Operand &operand : step.operands)
      ASSERT_EQ(operand.stay == Operand::kInStore, step.stream == kHostStream);
    for (int64_t index = 0; index * pack.elementBytes(kMaster) < step.operands[kMaster].bytes;
         ++index) {
      const auto at = [&](int array) -> Value & {
        return unitsOf(step.operands[array])[index * pack.elementBytes(Array(array)) / kUnit];
      };
      const auto values = updated({at(0), at(1), at(2), at(3), at(4)});
      for (int array = 0; array < kArrayCount; ++array)
        at(array) = values[array];
    }
  }

  const Problem &problem_;
  Plan plan_;
  Random &random_;
  std::vector<Value> pool_, store_;
  std::vector<Streams> schedules_; ///< The two programs', and that which settles.
  Reference reference_;
  PassState state_;
  std::map<int32_t, std::vector<Value>> summed_;
};

TEST(Placement, NoPlanReadsWhatIsAbsentLosesAnUpdateOrExceedsItsBudget) {
  std::set<std::pair<Tier, bool>> kindsSeen;
  for (uint32_t seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Random random(seed);
    const Problem problem = randomProblem(random);
    Machine machine(problem, random);
    ASSERT_LE(machine.plan().deviceBytes(), problem.budgetBytes);
    for (const Pack &pack : machine.plan().packs)
      kindsSeen.emplace(pack.tier, pack.updatesOnHost);
    for (int step = 0; step < 4; ++step) {
      for (int64_t passes = between(random, 1, 2); passes > 0; --passes)
        machine.runPass();
      machine.update();
      if (step == 3 || between(random, 0, 2) == 0)
        machine.settleAndEvaluate();
    }
  }
  EXPECT_EQ(kindsSeen.size(), 5) << "each tier, and each site of an offloaded update";
}

} // namespace
} // namespace llmc::placement
