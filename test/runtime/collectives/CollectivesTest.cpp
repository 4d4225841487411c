// Each collective's routine on each device, against what its definition says of single elements.
#include "kernels/abi/Training.h"
#include "kernels/cpu/plan/CpuPlans.h"
#include "kernels/cuda/plan/CudaCollective.h"
#include "kernels/cuda/plan/Nvrtc.h"
#include "runtime/checkpoint/Convert.h"
#include "runtime/device/Binding.h"
#include "test/runtime/collectives/SixRanks.h"

namespace llmc::test {
namespace {

using enum CollectiveKind;

/// Whole numbers, so small that even bf16 sums them exactly.
float inputAt(int rank, int64_t index) { return (index * 7 + rank * (index % 5 + 3)) % 41 - 20; }

std::vector<float> reference(const CollectiveProblem &problem, int64_t rows,
                             const std::vector<int> &members, int64_t place) {
  const int64_t count = rows * problem.width;
  const bool scatters = problem.kind == ReduceScatter || problem.kind == AllToAll;
  std::vector<std::vector<float>> parts(members.size());
  for (size_t from = 0; from < members.size(); ++from)
    for (int64_t index = 0; index < count; ++index)
      if (!scatters || index / problem.scatterRun % problem.ranks == place)
        parts[from].push_back(inputAt(members[from], index));

  std::vector<float> output;
  if (problem.kind == AllGather || problem.kind == AllToAll) {
    for (size_t first = 0; first < parts[0].size(); first += problem.gatherRun)
      for (const std::vector<float> &part : parts)
        output.insert(output.end(), &part[first], &part[first] + problem.gatherRun);
    return output;
  }
  output = parts[0];
  for (const std::vector<float> &part : std::span(parts).subspan(1))
    for (size_t index = 0; index < part.size(); ++index)
      output[index] = problem.kind == AllReduceMax ? std::max(output[index], part[index])
                                                   : output[index] + part[index];
  return output;
}

std::string encode(const std::vector<float> &values, DataType type) {
  std::string bytes(values.size() * byteSize(type), '\0');
  for (size_t index = 0; index < values.size(); ++index) {
    char *element = &bytes[index * byteSize(type)];
    const auto whole = static_cast<int32_t>(values[index]);
    if (type == DataType::I32 || type == DataType::I8)
      std::memcpy(element, &whole, byteSize(type));
    else
      convertFloats(DataType::F32, &values[index], type, element, 1);
  }
  return bytes;
}

std::string inputOf(int64_t rank, int64_t count, DataType type) {
  std::vector<float> values(count);
  for (int64_t index = 0; index < count; ++index)
    values[index] = inputAt(static_cast<int>(rank), index);
  return encode(values, type);
}

class CollectivesOnSixRanks : public SixRanks, public testing::WithParamInterface<Target> {
protected:
  void SetUp() override {
    SixRanks::SetUp();
    if (IsSkipped())
      return;
    if (onCuda() && !cudaComputeCapability())
      GTEST_SKIP() << "there is no GPU and no stand-in for one";
    ASSERT_OK_AND_ASSIGN(device_, onCuda() ? openCudaDevice(ranks) : openCpuDevice(2, ranks));
  }

  bool onCuda() const { return GetParam() == Target::Cuda; }
  int capability() const { return onCuda() ? *cudaComputeCapability() : 0; }

  /// The ranks take turns to compile.
  Status load(const RoutinePlan &plan) {
    std::vector<CodeModule> modules(plan.sources.size());
    for (size_t index = 0; index < modules.size(); ++index) {
      const int64_t compiler = compiled_++ % ranks.count();
      if (ranks.rank() == compiler) {
        const CudaBinary binary = compileWithNvrtc(plan.sources[index], capability());
        EXPECT_EQ(binary.error, "");
        modules[index].ptx = binary.ptx;
      }
      ranks.broadcast(ranks.all(), modules[index].ptx, compiler);
    }
    return device_->loadCode(modules, onCuda() ? fmt::format("sm_{}", capability()) : "generic");
  }

  /// Runs it twice, as a graph is. An `outputBytes` of 0 works in place.
  Result<std::string> run(const Routine &routine, int64_t rows, const std::string &input,
                          int64_t outputBytes) {
    LLMC_ASSIGN(const auto from, device_->allocate(std::ssize(input)));
    LLMC_ASSIGN(const auto to, device_->allocate(outputBytes + 1));
    LLMC_ASSIGN(const auto scratch, device_->allocate(routine.scratchBytes + 1));
    const DeviceAddress operands[] = {from->address(), (outputBytes > 0 ? to : from)->address()};
    std::vector<BoundCommand> commands;
    LLMC_TRY(bindVariant(*device_, routine.select(rows, false), {operands, scratch->address()},
                         {.rows = rows}, commands));
    LLMC_ASSIGN(const auto executable, device_->prepare(commands));
    for (int round = 0; round < 2; ++round) {
      LLMC_TRY(device_->upload(operands[0], input.data(), std::ssize(input)));
      LLMC_TRY(executable->launch());
    }
    std::string output(outputBytes > 0 ? outputBytes : input.size(), '\0');
    LLMC_TRY(device_->download(output.data(), operands[1], std::ssize(output)));
    LLMC_TRY(device_->synchronize());
    return output;
  }

  void check(CollectiveProblem problem, bool inPlace = false) {
    const std::vector<int> members = membersOn(problem.axes);
    problem.ranks = std::ssize(members);
    const RoutinePlan plan =
        onCuda() ? planCudaCollective(problem, capability()) : RoutinePlan{planOnCpu(problem)};
    ASSERT_OK(load(plan));
    for (const int64_t rows : std::set<int64_t>{1, (problem.maxRows + 1) / 2, problem.maxRows}) {
      SCOPED_TRACE(fmt::format("{} of {} x {} {} on {}", nameOf(problem.kind), rows, problem.width,
                               nameOf(problem.type), problem.axes));
      const std::string input = inputOf(ranks.rank(), rows * problem.width, problem.type);
      const std::string expected =
          encode(reference(problem, rows, members, ranks.place(problem.axes)), problem.type);
      Traffic traffic = device_->traffic();
      ASSERT_OK_AND_ASSIGN(const std::string output,
                           run(plan.routine, rows, input, inPlace ? 0 : std::ssize(expected)));
      EXPECT_TRUE(output == expected);
      const std::pair key(problem.kind, problem.axes);
      EXPECT_EQ(device_->traffic().amounts.at(key).bytes - traffic.amounts[key].bytes,
                2 * std::max(input.size(), expected.size()));
    }
  }

private:
  std::unique_ptr<Device> device_;
  int64_t compiled_ = 0;
};

TEST_P(CollectivesOnSixRanks, Reduce) {
  for (const AxisSet axes : {kBatch, kModel, kBoth})
    for (const DataType type : {DataType::F32, DataType::BF16, DataType::F16, DataType::I32})
      for (const CollectiveKind kind : {AllReduce, AllReduceMax})
        check({.kind = kind, .axes = axes, .maxRows = 5, .width = 37, .type = type},
              axes == kModel);
}

TEST_P(CollectivesOnSixRanks, MoveWholeParts) {
  for (const AxisSet axes : {kBatch, kModel, kBoth})
    for (const DataType type : {DataType::F32, DataType::BF16})
      for (const CollectiveKind kind : {AllGather, ReduceScatter, AllToAll}) {
        const int64_t part = 9000 / ranks.mesh().size(axes);
        check({.kind = kind,
               .axes = axes,
               .width = kind == AllGather ? part : 9000,
               .scatterRun = part,
               .gatherRun = part,
               .type = type});
      }
}

TEST_P(CollectivesOnSixRanks, MoveInterleavedParts) {
  using enum DataType;
  for (const CollectiveProblem &problem :
       std::initializer_list<CollectiveProblem>{{AllGather, kModel, 0, 5, 8, 0, 8, F32},
                                                {AllGather, kBatch, 0, 1, 35, 0, 7, I8},
                                                {ReduceScatter, kBoth, 0, 4, 36, 3, 0, BF16},
                                                {AllToAll, kModel, 0, 3, 1800, 600, 2, F32},
                                                {AllToAll, kBatch, 0, 7, 20, 5, 10, I32}})
    check(problem);
}

TEST_P(CollectivesOnSixRanks, SumTheSquaresAndNothingElse) {
  OptimizerSettings settings{.learningRate = 3, .secondCorrection = 5};
  settings.sumOfSquares = 1e100 * (ranks.rank() % 3 + 1);
  ASSERT_OK_AND_ASSIGN(const std::string output,
                       run(planCollective(SquareSumExchange{kModel}), 1,
                           {reinterpret_cast<char *>(&settings), sizeof settings}, 0));
  std::memcpy(&settings, output.data(), sizeof settings);
  EXPECT_DOUBLE_EQ(settings.sumOfSquares, 6e100);
  EXPECT_EQ(settings.learningRate, 3);
  EXPECT_EQ(settings.secondCorrection, 5);
}

INSTANTIATE_TEST_SUITE_P(, CollectivesOnSixRanks, testing::Values(Target::Cpu, Target::Cuda),
                         [](const auto &info) {
                           return info.param == Target::Cpu ? "Cpu" : "Cuda";
                         });

TEST_F(SixRanks, RunCollectivesInPieces) {
  const Group group = ranks.group(kModel).inPiecesOf(64);
  for (const auto &[type, element] :
       {std::pair{DataType::F32, Element::F32}, {DataType::BF16, Element::BF16}})
    for (const CollectiveKind kind : {AllReduce, AllGather, ReduceScatter, AllToAll}) {
      const CollectiveProblem problem{kind, kModel, 3, 1, 213, 71, kind == AllGather ? 213 : 71};
      const std::string input = inputOf(ranks.rank(), problem.width, type);
      const std::string expected =
          encode(reference(problem, 1, membersOn(kModel), group.place()), type);
      std::string output(expected.size(), '\0');
      group.run({reinterpret_cast<const std::byte *>(input.data()),
                 reinterpret_cast<std::byte *>(output.data()), kind, kModel, 3, std::ssize(input),
                 element});
      EXPECT_TRUE(output == expected) << nameOf(kind) << " of " << nameOf(type);
    }
}

TEST(CollectivePlans, ArrangeNothingThatIsInOrder) {
  const auto launches = [](const CollectiveProblem &problem, int64_t rows) {
    return planCudaCollective(problem, 90).routine.select(rows, false).launches.size();
  };
  const CollectiveProblem gather{AllGather, 1, 2, 16, 64, 0, 64};
  EXPECT_EQ(launches(gather, 1), 1);
  EXPECT_EQ(launches(gather, 2), 2);
  const CollectiveProblem weight{ReduceScatter, 1, 2, 1, int64_t{1} << 36, int64_t{1} << 35};
  EXPECT_EQ(launches(weight, 1), 1);
  EXPECT_EQ(planCudaCollective(weight, 90).routine.scratchBytes, 0);
}

} // namespace
} // namespace llmc::test
