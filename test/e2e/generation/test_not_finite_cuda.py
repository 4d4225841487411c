"""The same on the CUDA target, where the next step is queued before a failure is seen."""

import os
import unittest

from generation import test_not_finite


@unittest.skipUnless(os.environ.get("LLMC_TEST_CUDA") == "1", "built without the CUDA Toolkit")
class NotFinite(test_not_finite.NotFinite):
    target = "cuda"
