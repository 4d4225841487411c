#include "models/CompareConfigs.h"

#include "test/support/Expect.h"

namespace llmc::models {
namespace {

Status compare(std::string_view original, std::string_view other) {
  static constexpr std::string_view kForm = R"({{"model_type": "llama", {}}})";
  return checkSameMaths(fmt::format(kForm, original), fmt::format(kForm, other));
}

constexpr char kOlder[] = R"("rope_theta": 5e5, "rms_norm_eps": 1e-5, "torch_dtype": "float16")";

TEST(CompareConfigs, OtherSpellingsOfOneModelAgree) {
  EXPECT_OK(compare(kOlder, R"("rope_parameters": {"rope_type": "default", "rope_theta": 500000},
                               "rms_norm_eps": 9.999999747378752e-06, "dtype": "auto",
                               "head_dim": 128, "hidden_act": "swish", "eos_token_id": [1, 2],
                               "max_position_embeddings": 99, "limit": NaN)"));
  EXPECT_OK(compare(R"("intermediate_size": 14336, "num_key_value_heads": 8)",
                    R"("model_type": "mistral", "sliding_window": null)"));
}

TEST(CompareConfigs, NamesOnlyTheKeysThatChangeTheMaths) {
  const Status status = compare(kOlder, R"("rope_parameters": {"rope_theta": 5e5}, "head_dim": 128,
                                           "rms_norm_eps": 1e-5, "hidden_act": "relu")");
  ASSERT_FALSE(status.ok());
  EXPECT_EQ(status.message(), R"("hidden_act" is "relu" and was unset)");
  EXPECT_FAILURE(compare(kOlder, R"("rms_norm_eps": 1e-5)"), "rope_theta", "is unset");
  EXPECT_FAILURE(compare(kOlder, R"("rope_scaling": {"type": "dynamic"})"), "dynamic");
  EXPECT_FAILURE(checkSameMaths(R"({"model_type": "llama"})", "{"), "invalid JSON");
}

TEST(CompareConfigs, WithoutAKnownFamilyOnlyStatedKeysCount) {
  constexpr char kFalcon[] = R"({"model_type": "falcon", "alibi": false, "use_cache": true})";
  EXPECT_OK(checkSameMaths(kFalcon, R"({"model_type": "falcon", "use_cache": false, "new": 1})"));
  EXPECT_FAILURE(checkSameMaths(kFalcon, R"({"model_type": "falcon", "alibi": true})"), "alibi");
  EXPECT_OK(checkSameMaths(R"({"model_type": "llama", "rope_theta": 5})", R"({"top_k": 2})"));
}

} // namespace
} // namespace llmc::models
