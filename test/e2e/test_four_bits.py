"""--quantize int4 makes one model, whatever road, mesh or placement runs it."""

import json
import math

from harness import LlmcTest

INT4 = ("--quantize", "int4")
SIZES = {
    "vocab_size": 150,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "tie_word_embeddings": True,
}
DENSE = SIZES | {"model_type": "llama"}
EXPERTS = SIZES | {
    "model_type": "qwen3_moe",
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 64,
}
# Its matrices are stored transposed, and its experts as one stack.
STACKED = SIZES | {"model_type": "gpt_oss", "num_local_experts": 4, "num_experts_per_tok": 2}


def distance(left, right):
    return math.dist(left, right) / math.sqrt(len(left))


class FourBits(LlmcTest):
    def source(self, config):
        (self.scratch / "config.json").write_text(json.dumps(config))
        return self.scratch

    def scores(self, config, *flags, dtype="f32"):
        artifact = self.compile(self.source(config), "--random-weights", *flags, dtype=dtype)
        requests = self.requests([list(range(40))])
        return self.lines("score", artifact, "--input", requests)[0]["logprobs"]

    def assert_one_model(self, config, *variants):
        wanted = self.scores(config, *INT4)
        for flags in variants:
            with self.subTest(flags):
                self.assertLess(distance(self.scores(config, *INT4, *flags.split()), wanted), 2e-5)

    def test_dense(self):
        self.assert_one_model(
            DENSE,
            "--no-tuned-products",
            "--no-fusion",
            "--mesh model=2",
            "--mesh batch=2 --layout fsdp",
            "--placement cpu",
        )

    def test_a_mesh_that_cuts_blocks_of_codes(self):
        self.assert_one_model(DENSE | {"intermediate_size": 96}, "--mesh model=2")

    def test_experts(self):
        self.assert_one_model(EXPERTS, "--no-tuned-products", "--mesh model=2")

    def test_a_transposed_stack(self):
        self.assert_one_model(STACKED, "--no-tuned-products", "--mesh model=2")

    def test_rounding_costs_what_its_steps_predict(self):
        exact = self.scores(DENSE, *INT4)
        # A uniform weight's relative error is 1/15, in each of about ten matrices.
        self.assertTrue(0.01 < distance(exact, self.scores(DENSE)) < math.sqrt(10) / 15)
        # An activation's is about 1/200, and bf16's 1/500.
        self.assertLess(
            distance(exact, self.scores(DENSE, *INT4, dtype="bf16")), math.sqrt(20) / 200
        )

    def test_flops_counts_the_bytes_that_are_loaded(self):
        source = self.source(DENSE)
        report = self.inspect(self.compile(source, "--random-weights", *INT4, dtype="bf16"))
        flags = ("--phase", "decode", "--dtype", "bf16", "--target", "cpu", *INT4)
        [costs] = self.lines("flops", source, *flags)
        self.assertEqual(report["quantize"], "int4")
        self.assertEqual(costs["memory"]["weight_bytes"], report["weight_bytes_per_rank"])
        self.assertTrue(4.5 < 8 * report["weight_bytes_per_rank"] / report["parameters"] < 6)
