"""A run whose terminal goes away saves, on one rank and on several, unless nohup started it."""

import json
import os
import signal
import subprocess

from harness import BIN, Word
from ranks.checks import MPIRUN
from training_harness import LLAMA, TrainingTest

# Only keeps a broken run from hanging the test.
PATIENCE = 120


class OneRank(TrainingTest):
    mesh: tuple[Word, ...] = ()

    def endless(self) -> list[str]:
        words = self.command(self.compile_for("lora", LLAMA, *self.mesh), "--steps", 10**6)
        return [str(word) for word in (BIN / "llmc", *words, "--json")]

    def saved_step(self) -> int:
        return int(json.loads((self.output / "training_state/run.json").read_text())["step"])

    def test_a_terminal_that_closes(self) -> None:
        outer, inner = os.openpty()
        command = ["setsid", "--ctty", *self.endless()]
        with subprocess.Popen(command, stdin=inner, stdout=inner, stderr=inner) as run:
            try:
                os.close(inner)
                with open(outer, "rb") as terminal:
                    next(line for line in terminal if b'"step": 3' in line)
                # The kernel has sent one, and a shell sends another.
                run.send_signal(signal.SIGHUP)
                self.assertEqual(run.wait(PATIENCE), -signal.SIGHUP)
            finally:
                run.kill()
        self.assertGreaterEqual(self.saved_step(), 3)
        self.assertEqual(list(self.scratch.glob(".*")), [])

    def test_under_nohup_it_goes_on(self) -> None:
        command = ["nohup", *self.endless()]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
            try:
                assert run.stdout
                run.stdout.readline()
                run.send_signal(signal.SIGHUP)
                # More lines than the pipe held when the signal came.
                for _ in range(600):
                    self.assertTrue(run.stdout.readline())
                self.assertFalse(self.output.exists())
                run.terminate()
                run.communicate(timeout=PATIENCE)
            finally:
                run.kill()
        self.assertEqual(run.returncode, -signal.SIGTERM)
        self.assertGreater(self.saved_step(), 600)


class Mesh(OneRank):
    mesh = ("--mesh", "batch=2")

    def setUp(self) -> None:
        if not MPIRUN:
            self.skipTest("there is no mpirun")
        super().setUp()
