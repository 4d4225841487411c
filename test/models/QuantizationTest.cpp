#include "models/ReadConfig.h"
#include "test/support/Expect.h"

namespace llmc::test {
namespace {

Result<models::ParsedConfig> parseScheme(const std::string &settings) {
  return models::parseConfig(R"({"model_type": "llama", "quantization_config": {)" + settings +
                             "}}");
}

Result<models::ParsedConfig> parseCompressed(const std::string &format,
                                             const std::string &weights) {
  return parseScheme(R"("quant_method": "compressed-tensors", "format": ")" + format +
                     R"(", "config_groups": {"g": {"targets": ["Linear"], "weights": {)" + weights +
                     "}}}");
}

TEST(Quantization, AKnownSchemeIsAcceptedWithoutAWarning) {
  ASSERT_OK_AND_ASSIGN(const auto parsed,
                       parseScheme(R"("quant_method": "awq", "version": "GEMM")"));
  EXPECT_TRUE(parsed.warnings.empty());
  EXPECT_OK(parseScheme(R"("quant_method": "compressed-tensors", "kv_cache_scheme": {"num_bits": 8},
                           "format": "dense", "sparsity_config": {}, "config_groups": {})"));
}

TEST(Quantization, OtherSchemesAreRefusedByName) {
  EXPECT_FAILURE(parseScheme(R"("quant_method": "bitsandbytes")"), "bitsandbytes", "awq");
  EXPECT_FAILURE(parseScheme(R"("quant_method": "modelopt")"), "modelopt");
  EXPECT_FAILURE(parseScheme(R"("quant_method": "awq", "version": "gemv")"), "gemv", "gemm");
  EXPECT_FAILURE(parseScheme(R"("quant_method": "gptq", "bits": 3)"), "bits is 3");
  EXPECT_FAILURE(parseScheme(R"("quant_method": "gptq", "group_size": 16)"), "group_size is 16");
  EXPECT_FAILURE(parseScheme(R"("quant_method": "gptq", "checkpoint_format": "marlin")"), "marlin");
  EXPECT_FAILURE(parseScheme(R"("quant_method": "gptq", "dynamic": {".*mlp": {"bits": 2}})"),
                 "mlp.bits is 2");
  EXPECT_FAILURE(parseScheme(R"("quant_method": "fp8", "weight_block_size": [1])"), "block_size");
  EXPECT_FAILURE(parseScheme(R"("quant_method": "fp8", "expert_dtype": "fp4")"), "fp4");
  EXPECT_FAILURE(parseCompressed("nvfp4-pack-quantized", R"("num_bits": 4)"), "nvfp4");
  EXPECT_FAILURE(parseCompressed("mixed-precision", R"("num_bits": 4, "type": "float")"), "NVFP4");
  EXPECT_FAILURE(parseCompressed("dense", R"("num_bits": 4)"), "dense");
  EXPECT_FAILURE(
      parseScheme(R"("quant_method": "compressed-tensors", "transform_config": {"a": 1})"),
      "transform_config");
  EXPECT_FAILURE(models::parseConfig(R"({"model_type": "llama", "quantization": {"bits": 4},
                                         "quantization_config": {"bits": 4}})"),
                 "MLX");
  EXPECT_FAILURE(models::parseConfig(R"({"model_type": "gemma3",
                     "text_config": {"quantization_config": {"quant_method": "hqq"}}})"),
                 "text_config.quantization_config", "hqq");
}

TEST(Quantization, ExpressionsHaveALimit) {
  std::string names = R"("a.*")";
  for (int count = 0; count < 1024; ++count)
    names += R"(, "a.*")";
  EXPECT_FAILURE(parseScheme(R"("quant_method": "fp8", "modules_to_not_convert": [)" + names + "]"),
                 "1024");
}

} // namespace
} // namespace llmc::test
