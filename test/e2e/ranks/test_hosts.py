"""The one case on two hosts that is short enough for CI. tools/hosts-check runs the rest."""

from ranks.hosts.checks import TIMEOUT, HostsTest
from ranks.hosts.clusters import Mpirun


class TwoHosts(HostsTest):
    kind = Mpirun

    def test_a_cut_link_ends_the_ranks_and_training_resumes(self) -> None:
        self.start_saving("batch=2", timeout=TIMEOUT)
        self.cluster.cut_off("b")
        self.assert_ranks_time_out(blamed=1)
        self.cluster.reconnect("b")
        self.assert_job_fails()
        self.assert_resumes()
