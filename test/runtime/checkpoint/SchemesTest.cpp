// The files in test/fixtures/schemes were packed, and dequantized, by each scheme's own library.
#include "runtime/checkpoint/schemes/Schemes.h"

#include "runtime/base/Files.h"
#include "runtime/checkpoint/Checkpoint.h"
#include "runtime/checkpoint/Convert.h"
#include "runtime/checkpoint/codes/CodedMatrix.h"
#include "test/support/Expect.h"
#include "test/support/SafetensorsWriter.h"
#include "test/support/TemporaryFolder.h"

#include <cstring>
#include <random>

namespace llmc::test {
namespace {
namespace fs = std::filesystem;

struct Case {
  const char *folder, *encoding;
};

constexpr Case kCases[] = {{"awq-32", "int4.g32.s32.f16.offsets"},
                           {"awq-64", "int4.g64.f32.offsets"},
                           {"gptq-rows", "int4.g64.f16"},
                           {"gptq-act-order-ragged", "int4.g32.s32.f16.offsets"},
                           {"gptq-8", "int8.g32.f32.offsets"},
                           {"gptq-v2", "int4.g32.s32.f16.offsets"},
                           {"gptq-converted", "int4.g32.s32.f16.offsets"},
                           {"compressed-4", "int4.g32.bf16"},
                           {"compressed-4-zeros", "int4.g32.s32.f16.offsets"},
                           {"compressed-4-odd", ""},
                           {"compressed-8-zeros", "int8.g32.f32.offsets"},
                           {"compressed-act-order", "int4.g32.bf16"},
                           {"compressed-bytes", "int8.g64.f32"},
                           {"compressed-bytes-4", "int4.g32.s32.bf16.offsets"},
                           {"compressed-bytes-tensor", ""},
                           {"compressed-fp8-tensor", "fp8.g64.f32"},
                           {"compressed-fp8-ragged", "fp8.g32.f32"},
                           {"fp8-tensor", "fp8.g64.f32"},
                           {"fp8-exponents", "fp8.g32.f32"},
                           {"fp8-experts", "fp8.g32.f32"},
                           {"mxfp4", "fp4.g32.bf16"}};

std::string nameOrNone(const std::optional<Encoding> &encoding) {
  return encoding ? nameOf(*encoding) : "";
}

/// Rectangles of any alignment read as the same values as the whole does.
void expectRectangles(const StoredTensor &tensor, const std::vector<float> &wanted) {
  const CodedMatrix &matrix = *tensor.codes;
  std::mt19937 random(1);
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
  for (int trial = 0; trial < 20; ++trial) {
    const int64_t top = below(matrix.rows), left = below(matrix.columns);
    const Rectangle part{top, 1 + below(matrix.rows - top), left, 1 + below(matrix.columns - left)};
    std::vector<float> got(part.rows * part.columns), expected;
    ASSERT_OK(readValues(matrix, part, got.data()));
    for (int64_t row = top; row < top + part.rows; ++row)
      for (int64_t column = left; column < left + part.columns; ++column)
        expected.push_back(wanted[tensor.isTransposed ? column * matrix.rows + row
                                                      : row * matrix.columns + column]);
    ASSERT_EQ(got, expected);
  }
}

void expectExactScales(const CodedMatrix &matrix) {
  Codes codes;
  ASSERT_OK(matrix.read({0, matrix.rows, 0, matrix.columns}, codes));
  for (const RunScale &run : codes.runs)
    for (const float term : {run.scale, run.offset}) {
      float stored = 0, restored = 0;
      convertFloats(DataType::F32, &term, matrix.encoding.grouping.scaleType, &stored, 1);
      convertFloats(matrix.encoding.grouping.scaleType, &stored, DataType::F32, &restored, 1);
      ASSERT_EQ(restored, term);
    }
}

TEST(Schemes, EachReadsAsItsOwnLibraryDequantizesIt) {
  for (const auto &[name, encoding] : kCases) {
    SCOPED_TRACE(name);
    const fs::path folder = fs::path("test/fixtures/schemes/matrices") / name;
    ASSERT_OK_AND_ASSIGN(const Checkpoint packed, Checkpoint::open(folder));
    ASSERT_OK_AND_ASSIGN(const Checkpoint plain, Checkpoint::open(folder / "values.safetensors"));
    ASSERT_EQ(packed.tensors().size(), 1);
    const StoredTensor &tensor = packed.tensors()[0], &values = plain.tensors()[0];
    EXPECT_EQ(tensor.name, values.name);
    ASSERT_EQ(tensor.shape, values.shape);
    ASSERT_OK_AND_ASSIGN(const std::vector<float> wanted, values.readFloats());
    ASSERT_OK_AND_ASSIGN(const std::vector<float> got, tensor.readFloats());
    EXPECT_EQ(got, wanted);
    for (const TensorPart &part : partsOf(tensor)) {
      ASSERT_OK_AND_ASSIGN(const std::vector<float> own, part.tensor.readFloats());
      EXPECT_EQ(own, *plain.find(part.name, "")->readFloats()) << part.name;
    }

    ASSERT_OK_AND_ASSIGN(const std::string config, readFile(folder / "config.json", 1 << 20));
    const int64_t inputs = tensor.isTransposed ? tensor.shape[1] : tensor.shape.back();
    EXPECT_EQ(tensor.codes ? nameOf(tensor.codes->encoding) : "", encoding);
    if (tensor.codes) {
      EXPECT_EQ(nameOrNone(ExpectedEncodings(config).of(tensor.name, inputs)), encoding);
      EXPECT_EQ(tensor.codes->order.empty(), !std::strstr(name, "act-order"));
      expectRectangles(tensor, wanted);
      expectExactScales(*tensor.codes);
    }
  }
}

std::string expectedOf(const std::string &settings, const std::string &module,
                       int64_t columns = 4096) {
  const ExpectedEncodings expected(R"({"quantization_config": {)" + settings + "}}");
  return nameOrNone(expected.of(module + ".weight", columns));
}

TEST(Schemes, AConfigSaysWhichModulesArePacked) {
  const std::string awq = R"("quant_method": "awq",
                             "modules_to_not_convert": ["model.layers.1", "model.*.o_proj"])";
  EXPECT_EQ(expectedOf(awq, "model.layers.11.mlp.gate_proj"), "int4.g128.f32.offsets");
  EXPECT_EQ(expectedOf(awq, "model.layers.11.mlp.gate_proj", 100), "");
  for (const char *kept : {"model.layers.1.mlp.gate_proj", "model.layers.2.self_attn.o_proj",
                           "model.layers.2.mlp.gate", "model.embed_tokens", "lm_head"})
    EXPECT_EQ(expectedOf(awq, kept), "") << kept;

  const std::string gptq = R"("quant_method": "gptq", "lm_head": true,
      "dynamic": {"-:.*attn.*": {}, "+:.*down_proj": {"bits": 8, "group_size": -1}})";
  EXPECT_EQ(expectedOf(gptq, "lm_head"), "int4.g128.f16");
  EXPECT_EQ(expectedOf(gptq, "model.layers.0.mlp.down_proj"), "int8.g4096.f16");
  EXPECT_EQ(expectedOf(gptq, "model.layers.0.self_attn.q_proj"), "");

  const std::string compressed =
      R"("quant_method": "compressed-tensors", "format": "mixed-precision",
      "ignore": ["re:.*up_proj$"], "config_groups": {
        "a": {"targets": ["Linear"], "weights": {"num_bits": 4, "group_size": 64}},
        "b": {"targets": ["re:.*attn"], "weights": {"type": "float", "strategy": "channel"}}})";
  EXPECT_EQ(expectedOf(compressed, "lm_head"), "int4.g64.bf16");
  EXPECT_EQ(expectedOf(compressed, "model.layers.0.self_attn.q_proj"), "fp8.g4096.f32");
  EXPECT_EQ(expectedOf(compressed, "model.layers.0.mlp.up_proj"), "");
  EXPECT_EQ(nameOrNone(ExpectedEncodings("").of("lm_head.weight", 64)), "");
}

class DamagedScheme : public ::testing::Test {
protected:
  /// Opens the tensors, and reads each.
  Status load(const std::string &settings, const std::vector<TensorToWrite> &tensors) {
    folder_.write("config.json", R"({"quantization_config": {)" + settings + "}}");
    folder_.write("model.safetensors", safetensorsBytes(tensors));
    LLMC_ASSIGN(const Checkpoint checkpoint, Checkpoint::open(folder_.path()));
    EXPECT_EQ(checkpoint.tensors().size(), 1);
    return checkpoint.tensors()[0].readFloats().status();
  }
  static TensorToWrite words(const char *name, const std::vector<int64_t> &shape, int64_t count,
                             int32_t value = 0) {
    return rawTensor(name, shape, "I32", std::vector<int32_t>(count, value));
  }

private:
  TemporaryFolder folder_;
};

TEST_F(DamagedScheme, GptqIsRefusedByName) {
  const std::string gptq = R"("quant_method": "gptq", "group_size": 32)";
  const TensorToWrite codes = words("m.qweight", {8, 8}, 64),
                      scales = f32Tensor("m.scales", {2, 8}),
                      zeros = words("m.qzeros", {2, 1}, 2, 0x77777777);
  EXPECT_OK(load(gptq, {codes, scales, zeros}));
  EXPECT_FAILURE(load(gptq, {codes, scales}), "m.qzeros", "missing");
  EXPECT_FAILURE(load(gptq, {codes, zeros}), "m.qweight", "scales are missing");
  EXPECT_FAILURE(load(gptq, {words("m.qweight", {8, 8}, 63), scales, zeros}), "m.qweight", "252");
  EXPECT_FAILURE(load(gptq, {words("m.qweight", {0, 8}, 0), scales, zeros}), "m.qweight", "[0, 8]");
  EXPECT_FAILURE(load(gptq + R"(, "bits": 8)", {codes, scales, zeros}), "m.scales", "[1, 8]");
  EXPECT_FAILURE(load(gptq, {codes, scales, words("m.qzeros", {2, 1}, 2)}), "m.qzeros",
                 "symmetric");
  for (const int32_t group : {0, 2, -2})
    EXPECT_FAILURE(load(gptq, {codes, scales, zeros, words("m.g_idx", {64}, 64, group)}), "m.g_idx",
                   "groups of 32");
  EXPECT_FAILURE(load(gptq, {codes, scales, zeros, f32Tensor("m.weight", {8, 64})}), "twice");
}

TEST_F(DamagedScheme, Fp8IsRefusedByName) {
  const std::string fp8 = R"("quant_method": "fp8")";
  const auto codes = [](uint8_t value) {
    return rawTensor("m.weight", {1, 32}, "F8_E4M3", std::vector<uint8_t>(32, value));
  };
  const TensorToWrite scale = f32Tensor("m.weight_scale", {});
  EXPECT_OK(
      load(fp8, {codes(0xfe), scale, f32Tensor("m.input_scale", {}), f32Tensor("a.k_scale", {})}));
  EXPECT_FAILURE(load(fp8, {codes(0xff), scale}), "m.weight", "NaN");
  EXPECT_FAILURE(load(fp8, {codes(0), f32Tensor("m.weight_scale", {2})}), "m.weight_scale", "[2]");
  EXPECT_FAILURE(load(fp8, {f32Tensor("m.weight", {1, 32}), scale}), "m.weight", "F8_E4M3");
}

} // namespace
} // namespace llmc::test
