"""What must hold of a job on two hosts, whichever launcher starts it."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from harness import BIN, Json, Word
from serving.server import teach_to_chat
from training_harness import LLAMA, TrainingTest, losses

from ranks.checks import RanksTest
from ranks.hosts.clusters import Cluster
from ranks.hosts.network import ENVIRONMENT, PATIENCE, obstacle, wait_until

TIMEOUT = 3
# The seconds that docs/ranks.md allows.
GRACE, AFTER_TIMEOUT = 5, 10
SAVE_EVERY = 5
# Longer than mpirun waits before it kills.
SLOW_SAVE = 4
PORT = 8000
CLIENT = f"""import sys, urllib.request
url = "http://127.0.0.1:{PORT}/v1/completions"
print(urllib.request.urlopen(url, sys.argv[1].encode()).read().decode())
"""


class HostsTest(RanksTest, TrainingTest):
    """Every command but `compile` runs on the hosts."""

    kind: type[Cluster]
    ranks_per_host = 1

    def setUp(self) -> None:
        if obstacle():
            self.skipTest(obstacle())
        super().setUp()
        self.printed, self.errors = self.scratch / "stdout", self.scratch / "stderr"
        self.make_hosts()

    def make_hosts(self) -> None:
        self.cluster = self.enterContext(self.kind(self.scratch))
        self.cluster.set_up()

    def on_hosts(
        self, *words: Word, timeout: int = PATIENCE, flags: Sequence[Word] = ()
    ) -> list[Word]:
        """`flags` are the launcher's."""
        launcher = self.cluster.launcher(self.ranks_per_host, timeout)
        return [*launcher, *flags, BIN / "llmc-run", *words, "--threads", 1]

    def attempt(self, *words: Word, **how: Any) -> subprocess.CompletedProcess[str]:
        if words[0] == "compile":
            return super().attempt(*words, **how)
        command = self.cluster.front.command(*self.on_hosts(*words))
        return subprocess.run(
            command,
            env=ENVIRONMENT,
            input="",
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )

    def endless(self, mesh: str, *flags: Word) -> list[Word]:
        self.training = self.command(self.compile_for("full", LLAMA, "--mesh", mesh), "--lr", 3e-3)
        return [*self.training, "--steps", 10**6, *flags]

    def launch(self, command: Sequence[Word]) -> None:
        with self.printed.open("a") as printed, self.errors.open("a") as errors:
            self.job = subprocess.Popen(
                self.cluster.front.command(*command),
                env=ENVIRONMENT,
                stdin=subprocess.DEVNULL,
                stdout=printed,
                stderr=errors,
            )
        self.addCleanup(self.job.wait, PATIENCE)
        self.addCleanup(self.cluster.front.kill)

    def await_steps(self) -> None:
        """Enough of them for a save."""
        wait_until(lambda: len(self.steps()) > SAVE_EVERY or self.job.poll() is not None, "steps")
        self.assertIsNone(self.job.poll(), self.errors.read_text())

    def start_training(self, mesh: str, *flags: Word, **how: Any) -> None:
        self.launch(self.on_hosts(*self.endless(mesh, "--json", *flags), **how))
        self.await_steps()
        self.assertEqual(self.cluster.ranks(), sorted("ab" * self.ranks_per_host))

    def start_saving(self, mesh: str, **how: Any) -> None:
        self.start_training(mesh, "--save-every", SAVE_EVERY, **how)

    def steps(self) -> list[Json]:
        lines = self.printed.read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if line.startswith("{")]

    def saved_step(self) -> int:
        record = self.output / "training_state/run.json"
        self.assertTrue(record.exists(), self.errors.read_text())
        return int(json.loads(record.read_text())["step"])

    def assert_gone(self, processes: Callable[[], list[str]], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := processes()) and time.monotonic() < deadline:
            time.sleep(0.05)
        self.assertEqual(left, [], self.errors.read_text())

    def assert_job_fails(self) -> None:
        self.assertNotEqual(self.job.wait(PATIENCE), 0)
        self.assert_gone(self.cluster.leftovers, PATIENCE)

    def assert_ranks_time_out(self, blamed: int) -> None:
        self.assert_gone(self.cluster.ranks, TIMEOUT + AFTER_TIMEOUT)
        error = f"error: rank {blamed} has stalled or died"
        wait_until(lambda: error in self.errors.read_text(), error)

    def assert_resumes(self) -> None:
        """On new hosts, from the last save, with an unbroken run's losses bit for bit."""
        saved = self.saved_step()
        self.assertGreaterEqual(saved, len(self.steps()) - SAVE_EVERY)
        self.cluster.close()
        self.make_hosts()
        resumed = self.lines(*self.training, "--steps", saved + 3, "--resume")
        unbroken = self.lines(*self.training, "--steps", saved + 3, "--overwrite")
        self.assertEqual([line["step"] for line in resumed], [saved + 1, saved + 2, saved + 3])
        self.assertEqual(losses(resumed), losses(unbroken)[saved:])
        self.assertEqual(list(self.scratch.glob("*.partial")), [])

    def assert_saves_and_ends(self) -> None:
        """Nothing else has saved, and no rank takes the end for a failure."""
        self.assert_job_fails()
        self.assertEqual(self.saved_step(), len(self.steps()))
        errors = self.errors.read_text()
        self.assertIn("add --resume to go on", errors)
        self.assertNotRegex(errors, r"(?m)^error: |MPI")

    def assert_saves_slowly(self, ask: Callable[[], object]) -> None:
        """The step cannot end, nor the save begin, until well after the request."""
        with self.cluster.kept_apart("a", "b"):
            ask()
            time.sleep(SLOW_SAVE)
        self.assert_saves_and_ends()
        self.assert_resumes()


class Answers(HostsTest):
    def bytes_carried(self, action: Callable[[], object]) -> int:
        before = sum(map(self.cluster.bytes_sent_by, "ab"))
        action()
        return sum(map(self.cluster.bytes_sent_by, "ab")) - before

    def assert_serves_and_trains(self, mesh: str) -> None:
        artifact = self.compile(LLAMA, "--mesh", mesh)
        self.assert_scores(artifact, LLAMA)
        self.assert_tokens(artifact, LLAMA)
        artifact = self.compile_for("full", LLAMA, "--mesh", mesh)
        self.assert_follows("full", LLAMA, self.follow_recipe(artifact, "full", LLAMA))

        figures: list[Json] = []
        carried = self.bytes_carried(lambda: figures.extend(self.lines("bench", artifact)))
        counted = sum(each["bytes"] for each in figures[0]["collectives"])
        idle = self.bytes_carried(
            lambda: self.cluster.front.run(*self.cluster.launcher(1, PATIENCE), "true")
        )
        self.assertGreater(counted, 0)
        self.assertGreater(carried - idle, counted, "the collectives went round the network")
        self.assertEqual(self.cluster.ranks(), [])

    def test_a_server_answers_and_ends_when_a_host_is_cut_off(self) -> None:
        folder = self.copy(LLAMA)
        teach_to_chat(folder)
        self.launch(
            self.on_hosts(
                "serve", self.compile(folder, "--mesh", "stage=2"), "--port", PORT, timeout=TIMEOUT
            )
        )
        wait_until(lambda: "serving" in self.errors.read_text(), "the server")
        body = {"prompt": [5, 9, 33], "max_tokens": 8, "temperature": 0}
        reply = json.loads(
            self.cluster.hosts["a"].run(sys.executable, "-c", CLIENT, json.dumps(body))
        )
        asked = self.requests([{"tokens": [5, 9, 33], "max_new_tokens": 8}])
        alone = super(HostsTest, self).attempt(
            "run", self.compile(folder, name="alone.llmc"), "--input", asked, "--json"
        )
        self.assertEqual(reply["choices"][0]["text"], json.loads(alone.stdout)["text"])
        self.cluster.cut_off("b")
        self.assert_ranks_time_out(blamed=1)
        self.cluster.reconnect("b")
        self.assert_job_fails()

    def test_replicas(self) -> None:
        self.assert_serves_and_trains("batch=2")

    def test_tensor_parallel(self) -> None:
        self.assert_serves_and_trains("model=2")

    def test_stages(self) -> None:
        self.assert_serves_and_trains("stage=2")

    def test_two_ranks_on_each_host(self) -> None:
        self.ranks_per_host = 2
        self.assert_serves_and_trains("batch=2,model=2")
