"""The general road on the CPU, for a model that few tuned kernels take."""

from hand_written import check_odd_shapes
from harness import LlmcTest


class OddShapes(LlmcTest):
    def test_fused(self):
        check_odd_shapes(self, "cpu")

    def test_unfused(self):
        check_odd_shapes(self, "cpu", "--no-fusion")

    def test_generated_matmuls_for_any_processor(self):
        check_odd_shapes(self, "cpu", "--no-tuned-products", "--arch", "generic")

    def test_f16_for_any_processor(self):
        # Only the cache is rounded, to 11 bits, and the logits stay below 16.
        check_odd_shapes(self, "cpu", "--arch", "generic", dtype="f16", tolerance=16 * 2**-10)
