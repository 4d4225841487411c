"""The CUDA target gives transformers' answers, on a GPU or on the stand-in for its driver.

Each case costs an NVRTC compile, so they are chosen to cover the kernels between them.
"""

import os
import unittest

from hand_written import check_odd_shapes
from harness import EXAMPLE, Fixture, LlmcTest
from score_regions import GEMMA2, write_with_regions


@unittest.skipUnless(os.environ.get("LLMC_TEST_CUDA") == "1", "built without the CUDA Toolkit")
class Cuda(LlmcTest):
    def assert_parity(self, name: str, *flags: str) -> None:
        fixture = Fixture(name)
        artifact = self.compile(fixture, "--arch", "sm_90", *flags, target="cuda")
        self.assert_scores(artifact, fixture)
        self.assert_tokens(artifact, fixture)
        self.assert_tokens(artifact, fixture, "--num-beams", 3, answer="beam")

    def assert_rounded_parity(self, name: str, dtype: str, arch: str = "sm_90") -> None:
        fixture = Fixture(name)
        artifact = self.compile(fixture, "--arch", arch, dtype=dtype, target="cuda")
        self.assert_rounded_scores(artifact, fixture, dtype)

    def test_profile_times_every_dispatch(self) -> None:
        artifact = self.compile(Fixture("llama"), "--arch", "sm_90", target="cuda")
        [figures] = self.lines("bench", artifact, "--prompt-len", 8, "--new-tokens", 3, "--profile")
        self.assertEqual(list(figures["profile"]), ["prefill", "decode"])
        decode = figures["profile"]["decode"]
        self.assertEqual(decode["steps"], 2)
        self.assertIn("layers.1", [layer["name"] for layer in decode["layers"]])
        self.assertTrue(all(kernel["measured_ms"] > 0 for kernel in decode["kernels"]))

    def test_gpt2(self) -> None:
        self.assert_parity("gpt2")

    def test_llama(self) -> None:
        self.assert_parity("llama")

    def test_window_and_soft_caps(self) -> None:
        self.assert_parity("gemma2")

    def test_a_function_of_the_scores(self) -> None:
        artifact = self.compile(write_with_regions(self), "--arch", "sm_90", target="cuda")
        self.assert_scores(artifact, GEMMA2)
        self.assert_tokens(artifact, GEMMA2)

    def test_experts(self) -> None:
        self.assert_parity("qwen3-moe")

    def test_a_router_in_the_ir(self) -> None:
        self.assert_parity("glm4-moe")

    def test_shared_keys_and_heads_of_two_sizes(self) -> None:
        self.assert_parity("gemma4")

    def test_the_delta_rule(self) -> None:
        self.assert_parity("qwen3.5")

    def test_sinks_and_the_biases_of_experts_in_bf16(self) -> None:
        self.assert_rounded_parity("gpt-oss", "bf16")

    def test_latent_attention_in_bf16(self) -> None:
        self.assert_rounded_parity("deepseek-v3", "bf16")

    def test_without_fusion(self) -> None:
        self.assert_parity("llama", "--no-fusion")

    def test_head_size_64_in_bf16(self) -> None:
        self.assert_rounded_parity("llama-yarn-head64", "bf16")

    def test_head_size_128_in_f16(self) -> None:
        self.assert_rounded_parity("qwen3-head128", "f16")

    def test_head_size_256_on_sm_80(self) -> None:
        self.assert_rounded_parity("gemma-head256", "bf16", "sm_80")

    def test_window_and_soft_caps_in_bf16(self) -> None:
        self.assert_rounded_parity("gemma2", "bf16")

    def test_odd_sizes(self) -> None:
        self.assert_parity("llama-odd")

    def test_hand_written_model(self) -> None:
        fixture = Fixture("parallel-block")
        flags = ("--weights", fixture.folder, "--arch", "sm_90")
        artifact = self.compile(EXAMPLE, *flags, target="cuda")
        self.assert_scores(artifact, fixture)
        self.assert_tokens(artifact, fixture)

    def test_general_road(self) -> None:
        check_odd_shapes(self, "cuda", "--arch", "sm_90")

    def test_general_road_in_f16(self) -> None:
        # Inputs of matmuls and attention are rounded to 11 bits, and the logits stay below 16.
        check_odd_shapes(self, "cuda", "--arch", "sm_80", dtype="f16", tolerance=16 * 2**-10)
