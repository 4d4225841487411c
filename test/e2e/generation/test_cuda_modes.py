"""The same modes on the CUDA target, where steps are padded to buckets and queued ahead."""

import os
import unittest

from generation.checks import LLAMA, PAGE, STATEFUL, GenerationTest, mixed_requests


@unittest.skipUnless(os.environ.get("LLMC_TEST_CUDA") == "1", "built without the CUDA Toolkit")
class CudaModes(GenerationTest):
    def test_searches(self) -> None:
        self.assert_searches(self.compile(LLAMA, "--arch", "sm_90", target="cuda"))

    def test_tokens_are_those_of_the_cpu_whatever_the_batching(self) -> None:
        # Each answer crosses the next edge, of a bucket of 7 or 16, or ends at the model's limit.
        lengths = [1, 6, 7, 8, 13, 14, 15, 16, 17, 27, 31, 32, 33, 47, 62, 64, 71]
        requests = mixed_requests(lengths, new_tokens=PAGE // 2, seed=2)
        self.assert_independent(requests, (7, 16), "--arch", "sm_90", target="cuda")

    def test_prefixes_are_reused(self) -> None:
        for fixture in STATEFUL[2:]:
            with self.subTest(fixture.name):
                self.assert_reuses_prefixes(fixture, "--arch", "sm_90", target="cuda")

    def test_logprobs(self) -> None:
        self.assert_logprobs_are_scores(self.compile(LLAMA, "--arch", "sm_90", target="cuda"))
