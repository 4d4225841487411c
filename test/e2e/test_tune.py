"""`llmc tune` records winners, compiles use them, and no record can give wrong answers."""

import json
from typing import Any

from harness import LIMITS, Fixture, Word
from tuning_harness import TuningTest

MODEL = Fixture("qwen3-moe")


class Tune(TuningTest):
    def setUp(self) -> None:
        super().setUp()
        self.plain = self.compile(MODEL, name="plain.llmc")

    def compile_notes(self, *flags: Word) -> str:
        """Writes model.llmc, and returns what the compile says."""
        limits = [word for pair in LIMITS.items() for word in pair]
        words = ("compile", MODEL.folder, "--target", "cpu", "--dtype", "f32", *limits, *flags)
        done = self.attempt(*words)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stderr

    def assert_untuned(self) -> None:
        self.assertEqual((self.scratch / "model.llmc").read_bytes(), self.plain.read_bytes())

    def edit_records(self, **changes: Any) -> None:
        records = json.loads(self.cached.read_text())["records"]
        self.edit_json(self.cached, records=[record | changes for record in records])

    def test_the_cache_serves_later_compiles(self) -> None:
        self.assertNotIn(True, self.tuned(self.plain))
        self.force_unusual(self.cached, self.tune(self.plain))
        self.assertIn(f"measured choices from {self.cached}", self.compile_notes())
        artifact = self.scratch / "model.llmc"
        self.assertNotIn(False, self.tuned(artifact))
        self.assert_scores(artifact, MODEL)
        self.assert_tokens(artifact, MODEL)
        self.assertEqual(self.compile_notes("--tuning", "none"), "")
        self.assertEqual(self.inspect(artifact)["routines"], self.inspect(self.plain)["routines"])
        self.assertNotIn(True, self.tuned(artifact))

    def test_a_named_file_can_be_carried_and_added_to(self) -> None:
        path = self.scratch / "my winners.json"
        problems = [each["problem"] for each in self.inspect(self.plain)["tunable_problems"]]
        for problem in problems[:2]:
            self.tune(self.plain, "-o", path, "--only", problem)
        self.assertFalse(self.cached.exists())
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
        self.assertIn(f"2 of {len(problems)} ", self.compile_notes("--tuning", path))
        notes = self.compile_notes("--tuning", path, "--arch", "generic")
        self.assertIn("no choices for this model on generic", notes)

    def test_stale_and_damaged_records_are_not_used(self) -> None:
        self.force_unusual(self.cached, self.tune(self.plain))
        good = self.cached.read_text()
        self.edit_records(kernels="0123456789abcdef")
        self.assertIn("run `llmc tune` again", self.compile_notes())
        self.assert_untuned()

        records = json.loads(good)["records"]
        for record in records:
            for choice in record["choices"]:
                choice["value"] = -12345
        self.edit_json(self.cached, records=records)
        self.compile_notes()
        self.assert_untuned()

        self.cached.write_text(good[: len(good) // 2])
        self.assertIn("compiling without it", self.compile_notes())
        self.assert_untuned()
        self.tune(self.plain)
        self.assertIn("measured choices", self.compile_notes())

    def test_refusals(self) -> None:
        other = self.scratch / "config.json"
        other.write_text('{"model_type": "llama"}')
        self.assert_refused(["config.json", "not a file that"], "tune", self.plain, "-o", other)
        self.assertEqual(other.read_text(), '{"model_type": "llama"}')
        self.assert_refused(["missing/t.json"], "tune", self.plain, "-o", "missing/t.json")
        self.assert_refused(["nonesuch"], "tune", self.plain, "--only", "nonesuch")

        words = ("compile", MODEL.folder, "--tuning", other)
        self.assert_refused(["config.json", "not a file that"], *words)
        other.write_text('{"llmc_tuning": 1, "records": [{"architecture": 90}]}')
        self.assert_refused(["config.json", "record 1", "architecture"], *words)
        other.write_text('{"llmc_tuning": 2}')
        self.assert_refused(["config.json", "version 2"], *words)
