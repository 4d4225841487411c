// The inference kernels at SmolLM2-135M's shapes, with weights that are not in cache.
#pragma once

#include "kernels/abi/Step.h"
#include "kernels/problems/KernelLibrary.h"
#include "tools/benchmarks/kernels/Bench.h"

#include <bit>
#include <numeric>

namespace llmc {

class InferenceBenchmark : Bench {
public:
  InferenceBenchmark() {
    std::vector<uint16_t> bf16;
    for (const float value : normal(kMebibyte / 2, 0.05F))
      bf16.push_back(std::bit_cast<uint32_t>(value) >> 16);
    cold_ = allocateHuge(kColdBytes);
    for (int64_t offset = 0; offset < kColdBytes; offset += kMebibyte)
      std::memcpy(reinterpret_cast<void *>(cold_ + offset), bf16.data(), kMebibyte);
    input_ = place(normal(kMaxRows * kLargeMlp, 1));
    output_ = allocate(kMaxRows * 2 * kLargeMlp * sizeof(float));
  }

  /// One layer's four matmuls, in bf16.
  void matmuls() {
    struct Shape {
      int64_t columns, sizeK;
      bool normed;
    };
    constexpr Shape kShapes[] = {{(kHeads + 2 * kKvHeads) * kHeadDim, kHidden, true},
                                 {kHidden, kHidden, false},
                                 {2 * kMlp, kHidden, true},
                                 {kHidden, kMlp, false}};
    std::vector<Routine> routines;
    double weights = 0;
    for (const auto [columns, sizeK, normed] : kShapes) {
      const auto form = normed ? Epilogue::Form::Store : Epilogue::Form::AddResidual;
      routines.push_back(plan(MatmulProblem{.maxRows = kMaxRows,
                                            .columns = columns,
                                            .sizeK = sizeK,
                                            .weightType = DataType::BF16,
                                            .norm = normed ? NormKind::Rms : NormKind::None,
                                            .epilogue = {.operandCount = 2, .form = form}}));
      weights += static_cast<double>(columns * sizeK);
    }
    for (const int64_t rows : {1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 128, 512})
      time(fmt::format("a layer's matmuls, {} rows", rows),
           {2 * weights, 2 * weights * static_cast<double>(rows)}, [&] {
             for (size_t index = 0; index < routines.size(); ++index) {
               const DeviceAddress weight = cold(2 * kShapes[index].columns * kShapes[index].sizeK);
               bind(routines[index], {input_, weight, input_, 0, output_, output_}, {rows});
             }
           });
  }

  /// The two matmuls of Llama-3.2-1B's MLP, in bf16 and as --quantize and GGUF files encode them.
  void quantized() {
    constexpr std::pair<int64_t, int64_t> kShapes[] = {{2 * kLargeMlp, kLargeHidden},
                                                       {kLargeHidden, kLargeMlp}};
    for (const std::string name :
         {"bf16", "int8", "int8.g32.f16", "int6.g256.s16.f16", "int5.g256.s32.bf16.offsets",
          "int4.g256.s32.bf16.offsets", "int4.g32.f16"}) {
      std::vector<Routine> routines;
      std::vector<int64_t> bytes;
      for (const auto [columns, sizeK] : kShapes) {
        Encoding encoding = encodingNamed(name).value_or(Encoding());
        if (name == "int8")
          encoding.grouping.columns = static_cast<int32_t>(sizeK);
        bytes.push_back(matrixBytes(encoding, columns, sizeK));
        routines.push_back(
            plan(MatmulProblem{.maxRows = kMaxRows,
                               .columns = columns,
                               .sizeK = sizeK,
                               .weightType = encoding.element,
                               .epilogue = {.operandCount = 2, .form = Epilogue::Form::Store},
                               .grouping = encoding.grouping,
                               .roundsInput = encoding.isGrouped()}));
      }
      for (const int64_t rows : {1, 4, 8, 16, 32, 512})
        time(fmt::format("{}, {} rows", name, rows),
             {static_cast<double>(bytes[0] + bytes[1]),
              static_cast<double>(6 * kLargeHidden * kLargeMlp * rows)},
             [&] {
               for (size_t index = 0; index < routines.size(); ++index)
                 bind(routines[index], {input_, cold(bytes[index]), 0, 0, output_, output_},
                      {rows});
             });
    }
  }

  void attention() {
    for (const int64_t context : {256, 8192})
      for (const int64_t fresh : {1, 2, 3, 4, 6, 8, 16})
        attend(1, fresh, context);
    attend(16, 1, 1024);
    attend(1, kMaxRows, kMaxRows);
    attend(1, kMaxRows, 8192);
  }

  /// At Qwen3.5-0.8B's sizes.
  void deltaRule() {
    constexpr int64_t kRuleHeads = 16, kSize = 128, kState = kRuleHeads * kSize * kSize;
    const Routine routine =
        plan(DeltaRuleProblem{{kMaxRows, 1, kRuleHeads, kRuleHeads, kSize, kSize, DataType::BF16}});
    const DeviceAddress keys = place(normal(kMaxRows * kRuleHeads * kSize, 0.08F));
    const DeviceAddress logDecays = place(std::vector(kMaxRows * kRuleHeads, -0.1F));
    const DeviceAddress betas = place(std::vector(kMaxRows * kRuleHeads, 0.5F));
    const DeviceAddress pages = place(std::vector<int32_t>(kMaxRows));
    for (const int32_t tokens : {1, 2, 4, 8, 16, 128}) {
      const DeviceAddress starts = place(std::vector{0, tokens});
      time(fmt::format("delta rule, {} tokens", tokens), {4.0 * kState, 6.0 * kState * tokens},
           [&] {
             bind(routine,
                  {keys, keys, input_, logDecays, betas, starts, cold(4 * kState), pages, pages,
                   output_},
                  {tokens, 1});
           });
    }
  }

  void sampling() {
    const Routine routine = plan(SamplingProblem{1, kVocabulary});
    const DeviceAddress logits = place(normal(kVocabulary, 2));
    const auto sample = [&](std::string_view name, float temperature, int topK, float topP) {
      const DeviceAddress settings =
          place(std::vector{SamplingSettings{1, 0, -1, temperature, topK, topP, 0, 1, 0, 1}});
      time(name, {}, [&] { bind(routine, {logits, settings, 0, 0, output_, 0}, {}); });
    };
    sample("greedy", 0, 0, 1);
    sample("sampling", 0.8F, 0, 1);
    sample("sampling, top-k 50", 0.8F, 50, 1);
    sample("sampling, top-p 0.9", 0.8F, 0, 0.9F);
  }

  void experts() {
    for (const int64_t rows : {1, 128}) {
      const double two = mixExperts(rows, 2), eight = mixExperts(rows, 8);
      fmt::print("  top-2 is {:.1f} times as fast as top-8\n", eight / two);
    }
  }

private:
  static constexpr int64_t kHidden = 576, kMlp = 1536, kHeads = 9, kKvHeads = 3, kHeadDim = 64;
  static constexpr int64_t kLargeHidden = 2048, kLargeMlp = 8192;
  static constexpr int64_t kVocabulary = 49152, kMaxRows = 512;
  static constexpr int64_t kColdBytes = 512 * kMebibyte;

  /// An epilogue for the grouped matmul, which has no built-in one.
  static void keepFirstSum(void *const *operands, int64_t row, int64_t /*firstPair*/,
                           int64_t /*pairs*/, const float *sums) {
    if (std::isnan(sums[0]))
      static_cast<float *>(operands[0])[row] = sums[0];
  }

  void attend(int64_t sequences, int64_t fresh, int64_t context) {
    const int64_t pages = context / kPageSize, rows = sequences * fresh;
    const Routine routine = plan(AttentionProblem{rows, sequences, context, pages, kHeads, kKvHeads,
                                                  kHeadDim, DataType::BF16, 0.125F});
    std::vector<int32_t> positions, batchSlots, starts{0}, table(sequences * pages);
    for (int32_t sequence = 0; sequence < sequences; ++sequence) {
      for (int64_t position = context - fresh; position < context; ++position)
        positions.push_back(static_cast<int32_t>(position));
      batchSlots.resize(positions.size(), sequence);
      starts.push_back(static_cast<int32_t>(positions.size()));
    }
    std::iota(table.begin(), table.end(), 0);
    const DeviceAddress step[] = {place(positions), place(batchSlots), place(starts), place(table)};
    const int64_t cacheBytes = sequences * context * kKvHeads * kHeadDim * 2;
    const int64_t pairs = rows * (2 * context - fresh + 1) / 2;
    time(fmt::format("attention, {} x {} tokens in {}", sequences, fresh, context),
         {2.0 * static_cast<double>(cacheBytes), 4.0 * static_cast<double>(pairs) * kHidden}, [&] {
           bind(routine,
                {input_, cold(cacheBytes), cold(cacheBytes), step[0], step[1], step[2], step[3],
                 output_},
                {rows, sequences, context});
         });
  }

  double mixExperts(int64_t rows, int64_t chosen) {
    constexpr int64_t kExperts = 8, kExpertBytes = 2 * kMlp * kHidden * 2;
    const Routine routing = plan(RoutingProblem{rows, kExperts, chosen, true});
    Routine matmul = plan(GroupedMatmulProblem{
        rows, kExperts, chosen, 2 * kMlp, kHidden, false, DataType::BF16, {.operandCount = 1}});
    for (Argument &argument : matmul.variants[0].launches[0].arguments)
      if (argument.kind == Argument::Kind::Function)
        argument = Argument::bits(reinterpret_cast<int64_t>(&keepFirstSum));
    const DeviceAddress choices = allocate(rows * chosen * sizeof(int32_t));
    const Work work{static_cast<double>(std::min(rows * chosen, kExperts) * kExpertBytes),
                    static_cast<double>(rows * chosen * kExpertBytes)};
    return time(fmt::format("top-{} of 8 experts, {} rows", chosen, rows), work, [&] {
      bind(routing, {input_, output_, choices}, {rows});
      bind(matmul, {input_, cold(kExperts * kExpertBytes), choices, output_}, {rows});
    });
  }

  template <typename Problem>
  static Routine plan(const Problem &problem) {
    return makeCpuKernelLibrary()->plan(problem).routine;
  }

  /// bf16 numbers that have long left the caches.
  DeviceAddress cold(int64_t bytes) {
    coldUsed_ = coldUsed_ + bytes <= kColdBytes ? coldUsed_ + bytes : bytes;
    return cold_ + coldUsed_ - bytes;
  }

  DeviceAddress cold_ = 0, input_ = 0, output_ = 0;
  int64_t coldUsed_ = 0;
};

} // namespace llmc
