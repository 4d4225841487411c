"""Training on ranks that llmc started itself saves, however a scheduler signals it."""

import contextlib
import json
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator

from training_harness import LLAMA, TrainingTest

from ranks.checks import RanksTest


def family_of(process: int) -> Iterator[int]:
    yield process
    found = subprocess.run(["pgrep", "--parent", str(process)], capture_output=True, check=False)
    for child in found.stdout.split():
        yield from family_of(int(child))


class Signals(RanksTest, TrainingTest):
    def assert_saves(self, number: int, receivers: Callable[[int], list[int]]) -> None:
        words = self.command(self.compile_for("full", LLAMA, "--mesh", "batch=2"), "--json")
        with self.start(*words, "--steps", 10**6) as job:
            deadline = threading.Timer(120, job.kill)
            deadline.start()
            try:
                assert job.stdout
                lines = [job.stdout.readline()]
                for process in receivers(job.pid):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(process, number)
                lines += job.stdout.readlines()
                self.assertEqual(job.wait(), -number)
            finally:
                deadline.cancel()
                job.kill()
        record = json.loads((self.output / "training_state/run.json").read_text())
        self.assertEqual(record["step"], len(lines))

    def test_sigterm_to_every_process(self) -> None:
        self.assert_saves(signal.SIGTERM, lambda job: list(family_of(job)))

    def test_sigusr1_to_the_command(self) -> None:
        self.assert_saves(signal.SIGUSR1, lambda job: [job])
