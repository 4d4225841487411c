"""--speculate on a GPU, or on the stand-in for its driver."""

import os
import unittest

from generation.speculation import SETTINGS, SpeculationTest


@unittest.skipUnless(os.environ.get("LLMC_TEST_CUDA") == "1", "built without the CUDA Toolkit")
class SpeculationOnCuda(SpeculationTest):
    def test_every_setting_holds_at_each_draft(self) -> None:
        folder = self.chat_model()
        artifact = self.compile(folder, "--arch", "sm_90", target="cuda")
        got = self.answers(artifact, SETTINGS, "--speculate", artifact, "--draft-tokens", 3)
        on_cpu = self.compile(folder, name="cpu.llmc")
        drafted, accepted = self.assert_unchanged(got, self.answers(on_cpu, SETTINGS))
        self.assertTrue(0 < accepted < drafted)
        self.assert_refused(
            ["draft model", "share the device"],
            "run",
            artifact,
            "--prompt=a",
            "--speculate",
            on_cpu,
        )
