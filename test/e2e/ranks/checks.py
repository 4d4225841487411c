"""What the tests of several ranks share, on both targets."""

import shutil
import unittest
from collections import Counter
from pathlib import Path

from generation.checks import GenerationTest
from harness import Json, Word

MPIRUN = shutil.which("mpirun.openmpi") or shutil.which("mpirun")


def bytes_by_group(collectives: list[Json]) -> Counter[tuple[str, str]]:
    total: Counter[tuple[str, str]] = Counter()
    for each in collectives:
        total[each["kind"], each["axes"]] += each["bytes"]
    return total


@unittest.skipUnless(MPIRUN, "there is no mpirun")
class RanksTest(GenerationTest):
    def assert_decode_traffic_is_predicted(self, artifact: Path) -> None:
        """One more token for a full batch is one more decode step in the largest bucket."""
        plan = self.inspect(artifact)
        bench: list[Word] = ["bench", artifact, "--batch", plan["max_batch"], "--prompt-len", 2]
        shorter, longer = (
            bytes_by_group(self.lines(*bench, "--new-tokens", count)[0]["collectives"])
            for count in (2, 3)
        )
        self.assertTrue(plan["collectives"])
        self.assertEqual(longer - shorter, bytes_by_group(plan["collectives"]))
