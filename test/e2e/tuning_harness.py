"""What the tests of `llmc tune` share. None of them depends on which candidate is faster."""

import json
from pathlib import Path

from harness import Json, LlmcTest, Word


class TuningTest(LlmcTest):
    """Has a cache of its own."""

    def setUp(self) -> None:
        super().setUp()
        self.environment["LLMC_CACHE"] = str(self.scratch / "cache")
        self.cached = self.scratch / "cache/tuning.json"

    def tune(self, artifact: Path, *flags: Word) -> list[Json]:
        lines = self.lines("tune", artifact, "--milliseconds", 1, *flags, program="llmc-run")
        self.assertTrue(lines)
        for line in lines:
            self.assertGreater(len(line["candidates"]), 1)
            self.assertTrue(all(each["seconds"] > 0 for each in line["candidates"]), line)
        return lines

    def force_unusual(self, path: Path, lines: list[Json]) -> None:
        """Makes each recorded choice its last candidate, which is never the usual one."""
        records = json.loads(path.read_text())["records"]
        for record in records:
            own = [line for line in lines if line["problem"] == record["problem"]]
            own.sort(key=lambda line: (line["choice"], line["rows"][1]))
            for choice, line in zip(record["choices"], own, strict=True):
                self.assertEqual(choice["value"], line["winner"])
                choice["value"] = line["candidates"][-1]["value"]
        self.edit_json(path, records=records)

    def tuned(self, artifact: Path) -> list[bool]:
        return [problem["tuned"] for problem in self.inspect(artifact)["tunable_problems"]]
