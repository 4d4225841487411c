"""`llmc plan` finds what fits, and prints commands that compile it."""

import json
import shlex

from harness import Fixture, Json, LlmcTest, Word
from test_cost_published import NARAYANAN, megatron_gpt

LLAMA_8B = ("llama-3.1-8b", "--seq-len", 8192, "--batch", 64)
# Narayanan et al. 2021, table 1, in the order of NARAYANAN: tensor size, stages, A100s and TFLOP/s.
PUBLISHED_RUNS = [
    *((1, 1, 32, 137), (2, 1, 64, 138), (4, 1, 128, 142), (8, 1, 256, 135), (8, 2, 512, 138)),
    *((8, 4, 1024, 140), (8, 8, 1536, 148), (8, 16, 1920, 155), (8, 35, 2520, 163)),
    (8, 64, 3072, 163),
]


class Plan(LlmcTest):
    def plan(self, *words: Word) -> Json:
        return self.lines("plan", *words)[0]

    def report_on(self, plan: Json, *work: Word) -> Json:
        """`flops` takes the flags of the plan's command."""
        _, _, source, _, _, *flags = shlex.split(plan["command"])
        return self.lines("flops", source, *flags, *work)[0]

    def assert_best_fits(self, *words: Word) -> Json:
        best = self.plan(*LLAMA_8B, *words)["plans"][0]
        report = self.report_on(best, *LLAMA_8B[1:])
        self.assertTrue(best["fits"] and report["memory"]["fits"], best)
        self.assertAlmostEqual(report["predicted_step_s"] / best["predicted_step_s"], 1, delta=0.02)
        return dict(best)

    def test_the_meshes_are_ranked(self) -> None:
        words = ("plan", "llama-3.1-8b", "--devices", 6, "--device-capacity", "12GiB", "--json")
        plans = json.loads(self.llmc(*words))["plans"]
        fitting = [plan for plan in plans if plan.get("fits")]
        self.assertEqual(plans[: len(fitting)], fitting)
        self.assertEqual(fitting, sorted(fitting, key=lambda plan: plan["predicted_step_s"]))
        self.assertEqual(plans[0]["mesh"], "batch=3,model=2")
        self.assertIn("32 attention heads", plans[-1]["impossible"])

    def test_training_needs_no_further_flags(self) -> None:
        full = self.assert_best_fits("--devices", 8, "--train", "full")
        self.assertEqual((full["quantize"], full["offloaded_bytes"]), (None, 0))
        lora = self.assert_best_fits("--devices", 1, "--device", "rtx4090", "--train", "lora")
        self.assertGreater(lora["recomputed_layers"], 0)
        self.assertEqual((lora["quantize"], lora["offloaded_bytes"]), (None, 0))

    def test_quantizing_and_offloading_come_in_when_nothing_else_fits(self) -> None:
        small = ("--devices", 1, "--device-capacity", "12GiB", "--train", "lora")
        plans = [each for each in self.plan(*LLAMA_8B, *small)["plans"] if each["fits"]]
        self.assertIn("int4", [each["quantize"] for each in plans])
        self.assertTrue(all(each["quantize"] or each["offloaded_bytes"] for each in plans))
        self.assertGreater(
            self.assert_best_fits("--devices", 1, "--train", "full")["offloaded_bytes"], 0
        )

    def test_the_most_sequences_fit_and_not_many_more(self) -> None:
        best = self.plan("llama-3.1-8b", "--devices", 1, "--seq-len", 4096)["plans"][0]
        work = ("flops", "llama-3.1-8b", "--phase", "decode", "--seq-len", 4096, "--batch")
        for more, fits in (0, True), (2, False):
            [report] = self.lines(*work, best["most_sequences"] + more)
            self.assertEqual(report["memory"]["fits"], fits)

    def test_a_serving_plan_has_the_memory_of_its_artifact(self) -> None:
        given = ("gpt2", "--devices", 1, "--target", "cpu", "--dtype", "bf16", "--batch", 4)
        for limit in ("--device-capacity", "280MiB"), ("--device-memory", "280MiB"):
            plans = [each for each in self.plan(*given, *limit)["plans"] if each["fits"]]
            self.assertEqual(len({each["command"] for each in plans}), len(plans))
            for plan in plans[0], plans[-1]:
                with self.subTest(plan["command"]):
                    self.llmc(*shlex.split(plan["command"])[1:])
                    needed = self.inspect(self.scratch / "model.llmc")["memory"][
                        "least_device_bytes"
                    ]
                    self.assertLessEqual(needed, 280 << 20)

    def test_quantizing_comes_in_under_a_budget_unless_it_is_refused(self) -> None:
        given = ("gpt2", "--devices", 1, "--dtype", "bf16")
        self.assertTrue(self.plan(*given, "--device-memory", "180MiB")["plans"][0]["quantize"])
        plans = self.plan(*given, "--device-capacity", "280MiB", "--quantize", "none")["plans"]
        self.assertEqual({each["quantize"] for each in plans}, {None})

    def test_if_nothing_fits_it_says_what_would(self) -> None:
        words = ("llama-2-70b", "--devices", 2, "--train", "full")
        answer = self.plan(*words)
        self.assertFalse(any(each.get("fits") for each in answer["plans"]))
        self.assertRegex(answer["remedy"], r"--host-capacity.*, or \d+ of these: llmc compile")
        larger = {"command": answer["remedy"].partition("of these: ")[2]}
        self.assertTrue(self.report_on(larger, "--batch", 2)["memory"]["fits"])
        self.assertIn("Nothing fits", self.llmc("plan", *words))

    def test_days(self) -> None:
        words = (
            "gpt2",
            "--devices",
            2,
            "--train",
            "full",
            "--tokens",
            "3e11",
            "--efficiency",
            0.25,
        )
        best = self.plan(*words)["plans"][0]
        self.assertAlmostEqual(best["days"] * 86400 * best["tokens_per_s"] / 3e11, 1)
        self.assertAlmostEqual(best["likely_days"], 4 * best["days"])

    def test_a_command_runs_as_printed_whatever_the_models_name(self) -> None:
        folder = self.copy(Fixture("mixtral"), "it's $(a) model")
        given = ("--devices", 4, "--mesh", "stage=2", "--target", "cpu", "--no-fusion")
        plans = self.plan(folder, *given)["plans"]
        self.assertTrue(all("stage=2" in each["mesh"] for each in plans))
        [best, *_] = (each for each in plans if "expert=2" in each["mesh"])
        self.llmc(*shlex.split(best["command"])[1:])
        compiled = self.inspect(self.scratch / "model.llmc")
        self.assertEqual(compiled["mesh"], best["mesh"])
        self.assertIn("--no-fusion=true", compiled["flags"])
        self.assert_refused(
            ["stage=3", "divide"], "plan", folder, "--devices", 4, "--mesh", "stage=3"
        )

    def test_published_runs_fit_and_stay_under_their_ceilings(self) -> None:
        path = self.scratch / "config.json"
        for model, run in zip(NARAYANAN, PUBLISHED_RUNS, strict=True):
            (_, heads, hidden, layers, batch, flops), (tensor, stages, gpus, rate) = model, run
            with self.subTest(gpus=gpus):
                path.write_text(json.dumps(megatron_gpt(heads, hidden, layers)))
                mesh = ("--devices", gpus, "--mesh", f"model={tensor},stage={stages}")
                work = ("--train", "full", "--batch", batch, "--recompute", "full", "--no-dropout")
                best = self.plan(path, "--device", "a100", "--dtype", "bf16", *mesh, *work)[
                    "plans"
                ][0]
                self.assertTrue(best["fits"])
                self.assertEqual(best["offloaded_bytes"], 0)
                self.assertGreater(flops / best["predicted_step_s"] / gpus / 1e12, rate)
