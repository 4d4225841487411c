"""--quantize on a GPU, or on the stand-in for its driver."""

import os
import unittest

from harness import Fixture, LlmcTest


@unittest.skipUnless(os.environ.get("LLMC_TEST_CUDA") == "1", "built without the CUDA Toolkit")
class QuantizedCuda(LlmcTest):
    def test_int8_in_bf16(self) -> None:
        flags = ("--arch", "sm_80", "--quantize", "int8")
        artifact = self.compile(Fixture("qwen2"), *flags, dtype="bf16", target="cuda")
        self.assert_rounded_scores(artifact, Fixture("quantized/int8-qwen2"), "bf16")

    def test_fp8_on_both_roads(self) -> None:
        """The kernels take the inner size of 48, but not that of 72."""
        flags = ("--arch", "sm_90", "--quantize", "fp8")
        artifact = self.compile(Fixture("llama"), *flags, target="cuda")
        refusals = [note["detail"] for note in self.inspect(artifact)["fusions"]]
        self.assertIn("this target's 8-bit kernels do not take an inner size of 72", refusals)
        self.assert_scores(artifact, Fixture("quantized/fp8-llama"))
        self.assert_tokens(artifact, Fixture("quantized/fp8-llama"))
