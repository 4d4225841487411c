"""The CPU has nothing to tune, and scripts that tune for it still run."""

import json

from harness import LIMITS, Fixture, Word
from tuning_harness import TuningTest

MODEL = Fixture("qwen2")


class Tune(TuningTest):
    def setUp(self) -> None:
        super().setUp()
        self.plain = self.compile(MODEL, name="plain.llmc")

    def notes(self, *words: Word) -> str:
        done = self.attempt(*words)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stderr

    def test_there_is_nothing_to_tune(self) -> None:
        self.assertEqual(self.tuned(self.plain), [])
        done = self.attempt("tune", self.plain, "--json", "--threads", 1, "--only", "product")
        self.assertEqual((done.returncode, done.stdout), (0, ""))
        self.assertIn("nothing to tune", done.stderr)
        self.assertFalse(self.cached.exists())

    def test_a_named_file_is_still_written_and_accepted(self) -> None:
        path = self.scratch / "my winners.json"
        self.notes("tune", self.plain, "-o", path)
        self.assertEqual(json.loads(path.read_text())["records"], [])
        record = {
            "architecture": self.inspect(self.plain)["architecture"],
            "kernels": "0123456789abcdef",
            "problem": "product columns=32 depth=48",
            "device": "any",
            "choices": [{"name": "fetch_bytes", "last_row": 4, "value": 256}],
        }
        self.edit_json(path, records=[record])
        self.notes("tune", self.plain, "-o", path)
        self.assertEqual(json.loads(path.read_text())["records"], [record])

        limits = [word for pair in LIMITS.items() for word in pair]
        words = ("compile", MODEL.folder, "--target", "cpu", "--dtype", "f32", *limits)
        self.assertIn("nothing to tune", self.notes(*words, "--tuning", path))
        artifact = self.scratch / "model.llmc"
        self.assertEqual(self.inspect(artifact)["routines"], self.inspect(self.plain)["routines"])

    def test_refusals(self) -> None:
        other = self.scratch / "config.json"
        other.write_text('{"model_type": "llama"}')
        self.assert_refused(["config.json", "not a file that"], "tune", self.plain, "-o", other)
        self.assertEqual(other.read_text(), '{"model_type": "llama"}')
        self.assert_refused(["missing/t.json"], "tune", self.plain, "-o", "missing/t.json")

        words = ("compile", MODEL.folder, "--tuning", other)
        self.assert_refused(["config.json", "not a file that"], *words)
        other.write_text('{"llmc_tuning": 1, "records": [{"architecture": 90}]}')
        self.assert_refused(["config.json", "record 1", "architecture"], *words)
        other.write_text('{"llmc_tuning": 2}')
        self.assert_refused(["config.json", "version 2"], *words)
