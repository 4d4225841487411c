// The training kernels at the shapes of GPT-2 124M in f32, on four sequences of 128 tokens.
#pragma once

#include "kernels/abi/Training.h"
#include "kernels/problems/TrainingKernelLibrary.h"
#include "tools/benchmarks/kernels/Bench.h"

namespace llmc {

class TrainingBenchmark : Bench {
public:
  void gradients() {
    timeMatmuls("a layer",
                {{3 * kHidden, kHidden}, {kHidden, kHidden}, {kMlp, kHidden}, {kHidden, kMlp}});
    for (const int64_t rank : {4, 16})
      timeMatmuls(fmt::format("LoRA of rank {}", rank), {{rank, kHidden}, {kHidden, rank}});
    const Routine sum = training_->plan(ColumnSumProblem{kRows, kMlp, DataType::F32, true}).routine;
    time("column sum", {4.0 * kRows * kMlp}, [&] { bind(sum, {input_, output_}, {kRows}); });
  }

  void packedAttention() {
    attend(4, 128, 12);
    attend(1, kRows, 3);
  }

  void loss() {
    std::vector<int32_t> ids(kRows);
    std::iota(ids.begin(), ids.end(), 0);
    const DeviceAddress targets = place(ids), logprobs = allocate(kRows * sizeof(float));
    const DeviceAddress weights = place(std::vector(kRows, 1.0F / kRows));
    for (const bool trained : {false, true}) {
      const Routine routine =
          training_
              ->plan(HeadLossProblem{kRows, kVocabulary, kHidden, DataType::F32, 0, true, trained})
              .routine;
      time(trained ? "head loss" : "head loss, frozen head",
           {(trained ? 8.0 : 4.0) * kTableSize, (trained ? 6.0 : 4.0) * kRows * kTableSize}, [&] {
             bind(routine, {input_, weights_, targets, weights, logprobs, output_, gradients_},
                  {kRows});
           });
    }
  }

  void optimizer() {
    const DeviceAddress settings = place(
        std::vector{OptimizerSettings{1e-4F, 0.9F, 0.999F, 1e-8F, 0.01F, 1, 0.1F, 0.001F, 0}});
    const Routine sum = training_->plan(SquareSumProblem{kTableSize}).routine;
    time("square sum", {4.0 * kTableSize}, [&] { bind(sum, {gradients_, settings}, {}); });
    const Routine update = training_->plan(AdamWProblem{kTableSize}).routine;
    const DeviceAddress first = allocateHuge(4 * kTableSize), second = allocateHuge(4 * kTableSize);
    time("AdamW, bytes read and written", {32.0 * kTableSize},
         [&] { bind(update, {weights_, weights_, gradients_, first, second, settings}, {}); });
  }

private:
  static constexpr int64_t kRows = 512, kHidden = 768, kMlp = 3072, kHeads = 12, kHeadDim = 64;
  static constexpr int64_t kVocabulary = 50257, kTableSize = kVocabulary * kHidden;

  struct Shape {
    int64_t columns, sizeK;
  };

  /// The forward matmuls of these weights, and the two that differentiate each.
  void timeMatmuls(std::string_view name, const std::vector<Shape> &shapes) {
    const auto matmul = [](int64_t columns, int64_t sizeK) {
      return MatmulProblem{.maxRows = kRows,
                           .columns = columns,
                           .sizeK = sizeK,
                           .epilogue = {.operandCount = 1, .form = Epilogue::Form::Store}};
    };
    double size = 0;
    for (const auto [columns, sizeK] : shapes)
      size += static_cast<double>(columns * sizeK);
    const auto timeEach = [&](std::string_view pass, const std::function<void(Shape)> &bindOne) {
      time(fmt::format("{}, {}", name, pass), {4 * size, 2 * size * kRows},
           [&] { std::ranges::for_each(shapes, bindOne); });
    };
    timeEach("forward", [&](Shape shape) {
      bind(makeCpuKernelLibrary()->plan(matmul(shape.columns, shape.sizeK)).routine,
           {input_, weights_ + coldOffset(shape), 0, 0, output_}, {kRows});
    });
    timeEach("transposed", [&](Shape shape) {
      bind(training_->planTransposed(matmul(shape.sizeK, shape.columns)).routine,
           {input_, weights_ + coldOffset(shape), 0, 0, output_}, {kRows});
    });
    timeEach("outer", [&](Shape shape) {
      const OuterProductProblem problem{kRows, shape.columns, shape.sizeK, DataType::F32, true};
      bind(training_->plan(problem).routine, {output_, input_, gradients_ + coldOffset(shape)},
           {kRows});
    });
  }

  void attend(int32_t sequences, int32_t tokens, int64_t kvHeads) {
    std::vector<int32_t> positions(kRows), starts(sequences + 1);
    for (int32_t row = 0; row < kRows; ++row)
      positions[row] = row % tokens;
    for (int32_t sequence = 0; sequence <= sequences; ++sequence)
      starts[sequence] = sequence * tokens;
    constexpr int64_t kBytes = kRows * kHidden * sizeof(float);
    const std::vector operands{input_,
                               input_ + kBytes,
                               input_ + 2 * kBytes,
                               place(positions),
                               place(starts),
                               output_,
                               allocate(kBytes),
                               input_ + 3 * kBytes,
                               output_ + kBytes,
                               output_ + 2 * kBytes,
                               output_ + 3 * kBytes};
    for (const bool backward : {false, true}) {
      const PackedAttentionProblem problem{backward, kRows,    sequences,     tokens, kHeads,
                                           kvHeads,  kHeadDim, DataType::F32, 0.125F};
      const double pairs = kRows * (tokens + 1) / 2.0;
      time(fmt::format("attention {}, {} x {}", backward ? "backward" : "forward", sequences,
                       tokens),
           {(backward ? 8.0 : 4.0) * kBytes, (backward ? 10 : 4) * pairs * kHidden},
           [&] { bind(training_->plan(problem).routine, operands, {kRows, sequences, tokens}); });
    }
  }

  /// Walks through the tables, so that a weight has long left the caches.
  int64_t coldOffset(Shape shape) {
    const int64_t size = shape.columns * shape.sizeK;
    used_ = used_ + size <= kTableSize ? used_ + size : size;
    return (used_ - size) * byteSize(DataType::F32);
  }

  DeviceAddress table() {
    const std::vector<float> values = normal(100'003, 0.05F);
    const DeviceAddress address = allocateHuge(kTableSize * sizeof(float));
    for (int64_t at = 0; at < kTableSize; at += std::ssize(values))
      std::copy_n(values.data(), std::min(std::ssize(values), kTableSize - at),
                  reinterpret_cast<float *>(address) + at);
    return address;
  }

  std::unique_ptr<TrainingKernelLibrary> training_ = makeCpuTrainingKernelLibrary();
  DeviceAddress input_ = place(normal(kRows * kMlp, 1)), output_ = place(normal(kRows * kMlp, 1));
  DeviceAddress weights_ = table(), gradients_ = table();
  int64_t used_ = 0;
};

} // namespace llmc
