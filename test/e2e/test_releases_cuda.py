"""Earlier releases' CUDA artifacts, on a GPU or on the stand-in for its driver."""

import os
import unittest

from test_releases import ReleaseTest


@unittest.skipUnless(os.environ.get("LLMC_TEST_CUDA") == "1", "built without the CUDA Toolkit")
class CudaReleases(ReleaseTest):
    def test_artifacts_serve_and_train(self) -> None:
        self.assert_artifacts_work("cuda")
