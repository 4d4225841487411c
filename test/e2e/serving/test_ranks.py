"""The server on two ranks."""

import unittest

from ranks.checks import MPIRUN

from serving.checks import ClientTest


@unittest.skipUnless(MPIRUN, "there is no mpirun")
class Ranks(ClientTest):
    def test_tensor_parallel(self) -> None:
        client = self.start("--mesh", "model=2")
        self.assert_completes(client)
        self.assert_echoes(client)
        self.assert_streams(client)
        self.assert_fits(client, 3)

    def test_replicas(self) -> None:
        client = self.start("--mesh", "batch=2")
        self.assert_completes(client)
        self.assert_biases(client)

    def test_adapters(self) -> None:
        self.assert_adapters_share_a_batch("--mesh", "model=2")
