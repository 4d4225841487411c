"""`llmc tune` on a GPU, or on the stand-in for its driver."""

import os
import unittest

from harness import Fixture
from tuning_harness import TuningTest


@unittest.skipUnless(os.environ.get("LLMC_TEST_CUDA") == "1", "built without the CUDA Toolkit")
class TuneCuda(TuningTest):
    def test_a_recorded_choice_changes_the_code_and_not_the_answers(self) -> None:
        """Each candidate costs an NVRTC compile, so this takes one problem."""
        fixture, flags = Fixture("qwen2"), ("--arch", "sm_90", "--prefill-chunk", 16)
        plain = self.compile(fixture, *flags, dtype="bf16", target="cuda", name="plain.llmc")
        kernels = set(self.scratch.glob("cache/code/*"))
        self.force_unusual(self.cached, self.tune(plain, "--only", "columns=32 depth=48"))
        artifact = self.compile(fixture, *flags, dtype="bf16", target="cuda")
        self.assertEqual(self.tuned(artifact).count(True), 1)
        self.assertGreater(set(self.scratch.glob("cache/code/*")), kernels)
        self.assert_rounded_scores(artifact, fixture, "bf16")
