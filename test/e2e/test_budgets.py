"""A budget that an error names works, whatever is left for llmc to choose."""

import re

from harness import Word
from training_harness import LLAMA, TrainingTest

SIZES = ("--target", "cpu", "--max-batch", 4, "--max-seq-len", 32)
TRAIN = ("--train", "full")
LAYOUT, RECOMPUTE = ("--layout", "auto"), ("--recompute", "auto")


class LeastBudget(TrainingTest):
    def check(self, command: str, *flags: Word) -> int:
        """Requires that the least budget works and one byte less does not, and returns it."""
        words = (command, LLAMA.folder, *SIZES, *flags, "--device-memory")
        refusal = self.attempt(*words, "1KiB").stderr
        found = re.search(r"is 1.00 KiB, but the least that works .* is (\d+)B", refusal)
        assert found, refusal
        least = int(found[1])
        self.llmc(*words, f"{least}B")
        self.assert_refused([f"{least}B"], *words, f"{least - 1}B")
        return least

    def test_serving_with_a_chosen_layout(self) -> None:
        self.check("compile", "--mesh", "model=2", *LAYOUT)

    def test_training_with_every_policy(self) -> None:
        for policy in ("auto", "const", "cpu", "cuda"):
            with self.subTest(policy):
                flags = ("--mesh", "batch=2", "--placement", policy, "--device-capacity", "1GiB")
                self.check("compile", *TRAIN, *LAYOUT, *RECOMPUTE, *flags)

    def test_it_is_the_least_of_all_layouts(self) -> None:
        flags = (*TRAIN, "--mesh", "batch=2", "--placement", "cuda", "--layout")
        least = {name: self.check("compile", *flags, name) for name in ("auto", "tensor", "fsdp")}
        self.assertEqual(least["auto"], least["fsdp"])
        self.assertLess(least["fsdp"], least["tensor"])

    def test_reports(self) -> None:
        for policy in ("auto", "cpu", "cuda"):
            with self.subTest(policy):
                flags = (*TRAIN, "--placement", policy)
                self.check("flops", *flags, "--mesh", "batch=2", *LAYOUT, *RECOMPUTE)
                self.check("plan", *flags, "--devices", 2)

    def test_the_capacity_that_recomputation_needs(self) -> None:
        words = ("compile", LLAMA.folder, *SIZES, *TRAIN, *RECOMPUTE, "--device-capacity")
        refusal = self.attempt(*words, "1KiB").stderr
        found = re.search(r"needs (\d+B) .* with every layer recomputed", refusal)
        assert found, refusal
        self.llmc(*words, found[1])
