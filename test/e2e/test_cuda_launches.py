"""On CUDA, neighbouring dispatches run as one kernel, and give what the CPU's separate ones do."""

import json
import os
import unittest
from pathlib import Path

from harness import Fixture, Json, LlmcTest, Word

ARCH = ("--arch", "sm_90")


def kernels_of(group: Json) -> list[str]:
    return [kernel for command in group["commands"] for kernel in command["kernels"]]


@unittest.skipUnless(os.environ.get("LLMC_TEST_CUDA") == "1", "built without the CUDA Toolkit")
class Launches(LlmcTest):
    def compile_both(self, fixture: str, changes: Json, *flags: Word) -> tuple[Path, Path]:
        """For the CPU and for CUDA, with the same random weights."""
        config = json.loads((Fixture(fixture).folder / "config.json").read_text())
        self.assertLessEqual(changes.keys(), config.keys())
        source = self.scratch / "config.json"
        source.write_text(json.dumps(config | changes))
        return (
            self.compile(source, "--random-weights", *flags, name="cpu.llmc"),
            self.compile(source, "--random-weights", *flags, *ARCH, target="cuda"),
        )

    def test_a_layer_of_experts_decodes_in_seven(self) -> None:
        artifacts = self.compile_both("qwen3-moe", {"num_local_experts": 24})
        plan = self.inspect(artifacts[1])
        [layer] = (each for each in plan["decode_step"] if each["layers"])
        of_one_row = {each["name"]: each["variants"][0]["kernels"] for each in plan["routines"]}
        self.assertEqual([len(of_one_row[each["name"]]) for each in layer["commands"]], 7 * [1])
        self.assertEqual(kernels_of(layer)[-3:], ["norm_and_route", "row_matmul", "row_matmul"])

        # The prompts' steps have more rows than the joined kernels take, and fewer.
        for prompts in ([[5, 9, 2], [7] * 11, [1, 4]], [[3, 8, 6]]):
            requests = self.requests({"tokens": each, "logprobs": True} for each in prompts)
            flags = ("--input", requests, "--max-new-tokens", 4, "--ignore-eos")
            wanted, got = (self.lines("run", each, *flags) for each in artifacts)
            for ours, theirs in zip(got, wanted, strict=True):
                self.assertEqual(ours["tokens"], theirs["tokens"])
                for pair in zip(ours["logprobs"], theirs["logprobs"], strict=True):
                    self.assertAlmostEqual(*pair, delta=1e-5)

    def test_the_fusion_switches_keep_dispatches_apart(self) -> None:
        """So they launch as many routines as on the CPU, which joins nothing."""
        for switch in ("--no-fusion", "--no-residual-norm-fusion"):
            with self.subTest(switch):
                plans = [self.inspect(each) for each in self.compile_both("qwen3-moe", {}, switch)]
                on_cpu, on_cuda = (
                    [len(group["commands"]) for group in plan["decode_step"] if group["layers"]]
                    for plan in plans
                )
                self.assertEqual(on_cuda, on_cpu)
                for group in plans[1]["decode_step"]:
                    self.assertNotIn("norm_and_route", kernels_of(group))

    def test_gpt2_updates_its_148_parameters_in_five(self) -> None:
        flags = ("--train", "full", "--max-batch", 1, "--max-seq-len", 72)
        artifacts = self.compile_both("gpt2", {"n_layer": 12, "n_embd": 16, "n_head": 2}, *flags)
        step = self.inspect(artifacts[1])["train_step"]
        self.assertEqual(kernels_of(step[-1])[-5:], 2 * ["sum_squares"] + 3 * ["adamw"])
        commands = [each for group in step for each in group["commands"]]
        sums = [each for each in commands if "sum_tokens" in each["name"]]
        backward = next(each for each in step if 1 in each["layers"] and each["layers"][0] > 0)
        self.assertLessEqual(len(kernels_of(backward)), 21)
        self.assertEqual({len(each["kernels"]) for each in sums}, {1})

        data = self.requests([[4, 8, 15, 16, 23, 42]])
        flags = ("--data", data, "--steps", 3, "--lr", 0.01)
        wanted, got = (
            self.lines("train", each, *flags, "-o", each.with_suffix("")) for each in artifacts
        )
        self.assertLess(wanted[-1]["loss"], wanted[0]["loss"])
        for ours, theirs in zip(got, wanted, strict=True):
            self.assertAlmostEqual(ours["loss"], theirs["loss"], delta=2e-4)
            self.assertAlmostEqual(ours["grad_norm"] / theirs["grad_norm"], 1, delta=1e-3)
