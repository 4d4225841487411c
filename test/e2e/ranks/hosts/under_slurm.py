"""Two nodes under Slurm, with rank 0 on `a`."""

import os
import shlex
import signal

from harness import BIN, Word

from ranks.hosts import checks
from ranks.hosts.checks import TIMEOUT, HostsTest
from ranks.hosts.clusters import SLURMD_TIMEOUT, Slurm
from ranks.hosts.network import PATIENCE, wait_until

JOB = 1  # Each test has a new controller.


class Answers(checks.Answers):
    kind = Slurm


class Failures(HostsTest):
    kind = Slurm

    def assert_survives_cutting_off(self, host: str, mesh: str, blamed: int) -> None:
        self.start_saving(mesh, timeout=TIMEOUT)
        self.cluster.cut_off(host)
        self.assert_ranks_time_out(blamed)
        self.job.wait(3 * SLURMD_TIMEOUT)
        # It is Slurm's own, and waits to tell the controller.
        self.assert_gone(
            lambda: [each for each in self.cluster.leftovers() if each != f"slurmstepd on {host}"],
            PATIENCE,
        )
        self.cluster.reconnect(host)
        self.assert_job_fails()
        self.assert_resumes()

    def test_a_node_that_is_cut_off(self) -> None:
        self.assert_survives_cutting_off("b", "batch=2", blamed=1)

    def test_rank_0_is_cut_off(self) -> None:
        self.assert_survives_cutting_off("a", "stage=2", blamed=0)

    def test_a_node_of_two_ranks_is_cut_off(self) -> None:
        self.ranks_per_host = 2
        self.assert_survives_cutting_off("b", "batch=2,model=2", blamed=3)

    def test_a_killed_node(self) -> None:
        self.start_saving("model=2", timeout=TIMEOUT)
        self.cluster.hosts["b"].kill()
        self.assert_ranks_time_out(blamed=1)
        self.assert_job_fails()
        self.assert_resumes()

    def test_a_killed_rank(self) -> None:
        self.start_saving("batch=2", timeout=TIMEOUT)
        [rank] = (n for n, name in self.cluster.hosts["b"].processes().items() if "llmc" in name)
        os.kill(rank, signal.SIGKILL)
        self.assert_ranks_time_out(blamed=1)
        self.assert_job_fails()


class Signals(HostsTest):
    kind = Slurm

    def submit(self, nodes: int, command: list[Word]) -> None:
        script = self.scratch / "job.sh"
        script.write_text(f"#!/bin/bash\nexec {shlex.join(map(str, command))}\n")
        streams = ("--output", self.printed.name, "--error", self.errors.name)
        self.launch(["sbatch", "--quiet", "--wait", "--nodes", nodes, *streams, script])
        self.await_steps()

    def assert_job_fails(self) -> None:
        """In Slurm's record: an srun that is itself signalled may exit with 0."""
        self.job.wait(PATIENCE)
        self.assert_gone(self.cluster.leftovers, PATIENCE)
        show = ("squeue", "--noheader", "--states=all", "--format=%T")
        wait_until(lambda: "ING" not in self.cluster.front.run(*show), "the job's last state")
        self.assertRegex(self.cluster.front.run(*show), "CANCELLED|FAILED|TIMEOUT")

    def scancel(self, *flags: Word) -> None:
        self.cluster.front.run("scancel", *flags, JOB)

    def test_scancel(self) -> None:
        self.start_training("stage=2")
        self.assert_saves_slowly(self.scancel)

    def test_scancel_of_a_batch_job(self) -> None:
        self.submit(2, self.on_hosts(*self.endless("model=2", "--json")))
        self.assert_saves_slowly(self.scancel)

    def test_scancel_of_a_job_that_started_its_own_ranks(self) -> None:
        # Slurm signals llmc, its mpirun and its ranks, all at once.
        self.submit(1, [BIN / "llmc-run", *self.endless("batch=2", "--json", "--threads", 1)])
        self.scancel()
        self.assert_saves_and_ends()
        self.assert_resumes()

    def test_a_warning_to_a_job_that_started_its_own_ranks(self) -> None:
        self.submit(1, [BIN / "llmc-run", *self.endless("batch=2", "--json", "--threads", 1)])
        self.scancel("--batch", "--signal=USR1")
        self.assert_saves_and_ends()

    def test_a_warning_signal(self) -> None:
        self.start_training("batch=2")
        self.assert_saves_slowly(lambda: self.scancel("--signal=USR1"))

    def test_a_time_limit(self) -> None:
        self.start_training("batch=2", flags=("--time", 10))
        self.cluster.front.run("scontrol", "update", f"JobId={JOB}", "EndTime=now+1")
        self.assert_saves_and_ends()
        self.assertIn("DUE TO TIME LIMIT", self.errors.read_text())
