"""Hand-written models on a GPU, or on the stand-in, which reports each read of unwritten memory."""

import os
import unittest

from harness import LlmcTest
from written_models import POISONED, check_integers, check_poison, write_model

ARCH = ("--arch", "sm_90")
# A matmul of few terms is unrolled, and its weight's last three elements are neighbours.
SHORT_ROW = """
  %short = transformer.slice %x from 0 to {terms} : !x
  %row = transformer.weight "row" : tensor<1x{terms}xf32>
  %sum = transformer.linear %short, %row : tensor<?x?x{terms}xf32>, tensor<1x{terms}xf32>
  %scale = transformer.broadcast %sum : tensor<?x?x1xf32> to !x
  %y = arith.mulf %x, %scale : !x
"""


@unittest.skipUnless(os.environ.get("LLMC_TEST_CUDA") == "1", "built without the CUDA Toolkit")
class Cuda(LlmcTest):
    def test_integers(self) -> None:
        check_integers(self, "cuda", *ARCH)

    def test_poison(self) -> None:
        check_poison(self, "cuda", *ARCH)

    def test_padding_does_not_poison_a_gradient(self) -> None:
        model = write_model(self, *POISONED["behind a view and a maximum"])
        flags = ("--random-weights", "--max-seq-len", 16, "--train", "full", *ARCH)
        artifact = self.compile(model, *flags, target="cuda")
        rows = self.requests([[7, 5, 3, 1]])
        self.llmc("train", artifact, "--data", rows, "--batch", 1, "--steps", 2, "-o", "trained")
        self.assertTrue((self.scratch / "trained/model.safetensors").exists())

    def test_no_load_reaches_past_a_tensor(self) -> None:
        rows = self.requests([[1, 5, 2, 7, 0]])
        for terms in (3, 7):
            model = write_model(self, SHORT_ROW.format(terms=terms))
            flags = ("--random-weights", "--max-seq-len", 16)
            [wanted] = self.lines("score", self.compile(model, *flags), "--input", rows)
            artifact = self.compile(model, *flags, *ARCH, target="cuda")
            [got] = self.lines("score", artifact, "--input", rows)
            for one, other in zip(got["logprobs"], wanted["logprobs"], strict=True):
                self.assertAlmostEqual(one, other, places=5)
