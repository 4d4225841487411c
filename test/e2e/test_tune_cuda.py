"""`llmc tune` records winners, compiles use them, and no record can give wrong answers."""

import json
import os
import unittest
from pathlib import Path

from harness import LIMITS, Fixture, Json, Word
from tuning_harness import TuningTest

MODEL = Fixture("qwen2")
FLAGS = ("--arch", "sm_90", "--prefill-chunk", 16)


@unittest.skipUnless(os.environ.get("LLMC_TEST_CUDA") == "1", "built without the CUDA Toolkit")
class TuneCuda(TuningTest):
    def compile_notes(self, *flags: Word) -> str:
        """Writes model.llmc, and returns what the compile says."""
        limits = [word for pair in LIMITS.items() for word in pair]
        words = ("compile", MODEL.folder, "--target", "cuda", "--dtype", "bf16", *limits)
        done = self.attempt(*words, *FLAGS, *flags)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stderr

    def check_a_named_file(self, artifact: Path) -> None:
        path = self.scratch / "my winners.json"
        path.write_bytes(b"\xef\xbb\xbf" + self.cached.read_bytes().replace(b"\n", b"\r\n"))
        self.assertRegex(self.compile_notes("--tuning", path), r"1 of \d+ .*my winners")
        [record] = json.loads(self.cached.read_text())["records"]
        path.write_bytes(self.cached.read_bytes())
        self.edit_json(path, records=[record | {"architecture": "sm_80"}])
        self.assertIn("no choices for this model on sm_90", self.compile_notes("--tuning", path))
        self.assertEqual(self.compile_notes("--tuning", "none"), "")
        self.assertNotIn(True, self.tuned(artifact))

    def check_stale_and_damaged_records(self, artifact: Path, plain: bytes) -> None:
        def notes_with(changes: Json) -> str:
            self.edit_json(self.cached, records=[record | changes])
            notes = self.compile_notes()
            self.assertEqual(artifact.read_bytes(), plain)
            return notes

        good = self.cached.read_text()
        [record] = json.loads(good)["records"]
        self.assertIn("run `llmc tune` again", notes_with({"kernels": "0123456789abcdef"}))
        notes_with({"choices": [choice | {"value": -12345} for choice in record["choices"]]})
        self.cached.write_text(good[: len(good) // 2])
        self.assertIn("compiling without it", self.compile_notes())
        self.assertEqual(artifact.read_bytes(), plain)

    def test_a_recorded_choice_changes_the_code_and_not_the_answers(self) -> None:
        """Each candidate costs an NVRTC compile, so all this shares one run on one problem."""
        artifact = self.scratch / "model.llmc"
        self.compile_notes()
        plain, kernels = artifact.read_bytes(), set(self.scratch.glob("cache/code/*"))
        self.assert_refused(["nonesuch"], "tune", artifact, "--only", "nonesuch")
        self.cached.write_text("A damaged file in the cache is replaced.")
        self.force_unusual(self.cached, self.tune(artifact, "--only", "columns=32 depth=48"))

        self.assertIn(f"measured choices from {self.cached}", self.compile_notes())
        self.assertEqual(self.tuned(artifact).count(True), 1)
        self.assertGreater(set(self.scratch.glob("cache/code/*")), kernels)
        self.assert_rounded_scores(artifact, MODEL, "bf16")
        self.check_a_named_file(artifact)
        self.check_stale_and_damaged_records(artifact, plain)
