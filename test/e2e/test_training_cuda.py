"""The CUDA target trains as PyTorch does, on a GPU or on the stand-in for its driver."""

import os
import unittest

from harness import Fixture
from regularizer_harness import RegularizerTest
from score_regions import GEMMA2, write_with_regions

ARCH = ("--arch", "sm_90")


@unittest.skipUnless(os.environ.get("LLMC_TEST_CUDA") == "1", "built without the CUDA Toolkit")
class Cuda(RegularizerTest):
    def test_full_with_more_micro_batches_than_the_host_runs_ahead(self) -> None:
        self.assert_trains("full", Fixture("gpt2"), *ARCH, "--max-batch", 1, target="cuda")

    def test_lora_with_experts(self) -> None:
        self.assert_trains("lora", Fixture("qwen3-moe"), *ARCH, target="cuda")

    def test_dropout_draws_as_on_the_cpu(self) -> None:
        self.assert_same_dropout(*ARCH, target="cuda")

    def test_the_load_balancing_loss(self) -> None:
        self.assert_balances("mixtral", *ARCH, "--max-batch", 2, target="cuda")

    def test_lora_on_experts(self) -> None:
        self.assert_adapts_experts("mixtral-all-linear", *ARCH, target="cuda")

    def test_a_function_of_the_scores(self) -> None:
        flags = (*ARCH, "--train", "full", "--max-seq-len", 32)
        artifact = self.compile(write_with_regions(self), *flags, target="cuda")
        self.assert_follows("full", GEMMA2, self.follow_recipe(artifact, "full", GEMMA2))

    def test_head_size_64_in_bf16(self) -> None:
        for arch in ("sm_90", "sm_90a"):
            with self.subTest(arch):
                fixture = Fixture("llama-yarn-head64")
                self.assert_trains_in_bf16("full", fixture, "--arch", arch, target="cuda")

    def test_one_matrix_for_queries_keys_and_values_in_bf16(self) -> None:
        self.assert_trains_in_bf16("full", Fixture("gpt2"), *ARCH, target="cuda")

    def test_lora_of_low_rank_in_bf16(self) -> None:
        self.assert_trains_in_bf16("lora", Fixture("llama"), *ARCH, target="cuda")
