"""--quantize on a GPU, or on the stand-in for its driver."""

import json
import os
import unittest

from harness import Fixture, LlmcTest
from test_four_bits import EXPERTS, INT4, distance


@unittest.skipUnless(os.environ.get("LLMC_TEST_CUDA") == "1", "built without the CUDA Toolkit")
class QuantizedCuda(LlmcTest):
    def test_int8_in_bf16(self) -> None:
        flags = ("--arch", "sm_80", "--quantize", "int8")
        artifact = self.compile(Fixture("qwen2"), *flags, dtype="bf16", target="cuda")
        self.assert_rounded_scores(artifact, Fixture("quantized/int8-qwen2"), "bf16")

    def test_int4_is_the_model_that_the_cpu_runs(self) -> None:
        (self.scratch / "config.json").write_text(json.dumps(EXPERTS | {"num_hidden_layers": 1}))
        flags = ("--random-weights", *INT4, "--prefill-chunk", 8)
        cpu = self.compile(self.scratch, *flags, name="cpu.llmc")
        cuda = self.compile(self.scratch, *flags, "--arch", "sm_80", target="cuda")
        for kernel in ("strip_matmul", "expert_strip_matmul", "grouped_strip_matmul"):
            self.assertIn(f'"{kernel}"', json.dumps(self.inspect(cuda)))
        requests = ("--input", self.requests([list(range(12))]))
        wanted, got = (self.lines("score", each, *requests)[0]["logprobs"] for each in (cpu, cuda))
        self.assertLess(distance(got, wanted), 2e-5)
        wanted, got = (
            self.lines("run", each, *requests, "--max-new-tokens", 4)[0]["tokens"]
            for each in (cpu, cuda)
        )
        self.assertEqual(got, wanted)

    def test_fp8_on_both_roads(self) -> None:
        """The kernels take the inner size of 48, but not that of 72."""
        flags = ("--arch", "sm_90", "--quantize", "fp8")
        artifact = self.compile(Fixture("llama"), *flags, target="cuda")
        refusals = [note["detail"] for note in self.inspect(artifact)["fusions"]]
        self.assertIn("this target's 8-bit kernels do not take an inner size of 72", refusals)
        self.assert_scores(artifact, Fixture("quantized/fp8-llama"))
        self.assert_tokens(artifact, Fixture("quantized/fp8-llama"))
