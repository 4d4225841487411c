"""--cache-dtype on a GPU, or on the stand-in for its driver."""

import os
import unittest
from statistics import fmean

from test_cache_codes import INT8, LLAMA, CacheTest, rounded


@unittest.skipUnless(os.environ.get("LLMC_TEST_CUDA") == "1", "built without the CUDA Toolkit")
class CodesOnCuda(CacheTest):
    def test_fp8_needs_no_hopper(self) -> None:
        artifact = self.assert_parity("fp8", "llama", "--arch", "sm_80", target="cuda")
        self.assert_tokens(artifact, rounded("fp8", "llama"))

    def test_int8_in_bf16(self) -> None:
        artifact = self.compile(LLAMA, *INT8, "--arch", "sm_90", dtype="bf16", target="cuda")
        errors = self.score_errors(artifact, rounded("int8", "llama"))
        self.assertLessEqual(fmean(errors), 2 * LLAMA.expected["bf16_mean_error"])
