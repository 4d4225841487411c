"""The server on the CUDA target."""

import os
import unittest

from serving.checks import ClientTest


@unittest.skipUnless(os.environ.get("LLMC_TEST_CUDA") == "1", "built without the CUDA Toolkit")
class Cuda(ClientTest):
    def test_requests(self) -> None:
        client = self.start("--arch", "sm_90", target="cuda")
        self.assert_completes(client)
        self.assert_echoes(client)
        self.assert_streams(client)
        self.assert_biases(client)
        self.assert_fits(client, 2)

    def test_adapters(self) -> None:
        self.assert_adapters_share_a_batch("--arch", "sm_90", target="cuda")
