"""Two hosts under mpirun, which runs on `a` beside rank 0."""

import os
import signal

from ranks.hosts import checks
from ranks.hosts.checks import GRACE, TIMEOUT, HostsTest
from ranks.hosts.clusters import Mpirun
from ranks.hosts.network import wait_until

# As in docs/ranks.md, but sooner: after 1 s of quiet, 2 probes 1 s apart.
KEEPALIVE = {"time": 1, "intvl": 1, "probes": 2}
KEEPALIVE_SECONDS = 3


class Answers(checks.Answers):
    kind = Mpirun


class Failures(HostsTest):
    kind = Mpirun

    def test_a_cut_link_ends_the_ranks(self) -> None:
        self.start_saving("stage=2", timeout=TIMEOUT)
        self.cluster.cut_off("b")
        self.assert_ranks_time_out(blamed=1)
        self.cluster.reconnect("b")
        self.assert_job_fails()
        self.assert_resumes()

    def test_with_keepalives_it_ends_mpirun_too(self) -> None:
        settings = (("--mca", f"oob_tcp_keepalive_{key}", n) for key, n in KEEPALIVE.items())
        self.start_saving("batch=2", flags=[word for words in settings for word in words])
        self.cluster.cut_off("b")
        self.assert_gone(self.cluster.leftovers, KEEPALIVE_SECONDS + GRACE)
        self.assert_job_fails()
        self.assert_resumes()

    def assert_survives_the_death_of(self, host: str, mesh: str) -> None:
        self.start_saving(mesh)
        self.cluster.hosts[host].kill()
        self.assert_gone(self.cluster.leftovers, GRACE)
        self.assert_job_fails()
        self.assert_resumes()

    def test_a_killed_host(self) -> None:
        self.assert_survives_the_death_of("b", "model=2")

    def test_a_killed_host_that_had_mpirun(self) -> None:
        self.assert_survives_the_death_of("a", "stage=2")


class Signals(HostsTest):
    kind = Mpirun

    def signal_mpirun(self, number: int) -> None:
        [mpirun] = (pid for pid, name in self.cluster.front.processes().items() if "mpirun" in name)
        os.kill(mpirun, number)

    def test_sigusr1_saves_however_long_that_takes(self) -> None:
        self.start_training("model=2")
        self.assert_saves_slowly(lambda: self.signal_mpirun(signal.SIGUSR1))

    def test_sigterm_saves_within_the_time_that_mpirun_is_given(self) -> None:
        # No --json: mpirun reads nothing while it waits, so a line for each step would block.
        flags = ("--mca", "odls_base_sigkill_timeout", 3)
        self.launch(self.on_hosts(*self.endless("batch=2"), flags=flags))
        wait_until(lambda: "step 1:" in self.printed.read_text(), "a step")
        self.signal_mpirun(signal.SIGTERM)
        self.assert_job_fails()
        self.assert_resumes()
