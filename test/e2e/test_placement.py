"""Offloading changes where model data lives, and nothing that is computed."""

import json
import re
import subprocess
import sys
from pathlib import Path

from harness import BIN, ROOT, Fixture, Word, for_each
from training_harness import LLAMA, TrainingTest, losses

GPT2 = Fixture("gpt2")
IN_USE = ("--placement", "cpu")
# ColossalAI's own case.
GPT2_10B = [
    "gpt2_10b",
    "--train",
    "full",
    "--recompute",
    "full",
    "--target",
    "cuda",
    "--arch",
    "sm_90",
    "--max-batch",
    "32",
]
GPT2_10B += ["--max-seq-len", "1024", "--placement", "const", "--device-memory", "2GiB"]


class PlacementTest(TrainingTest):
    def share_of_model(self, fixture: Fixture, share: float, *flags: Word) -> tuple[str, ...]:
        """The flags of a budget for that share of the model data."""
        resident = self.inspect(self.compile(fixture, *flags, name="resident.llmc"))
        budget = int(share * resident["placement"]["model_bytes_on_device"])
        return ("--placement", "const", "--device-memory", f"{budget}B")

    def least_budget(self, *flags: Word) -> int:
        done = self.attempt("compile", *flags, "--device-memory", "1KiB")
        found = re.search(r"1.00 KiB, but the least that works .* is (\d+)B", done.stderr)
        self.assertTrue(found and done.returncode == 1, done.stderr)
        return int(found[1]) if found else 0


@for_each(map(Fixture, ("gpt2", "qwen3-moe")))
class Parity(PlacementTest):
    def check_serving(self, fixture: Fixture) -> None:
        for flags in (IN_USE, self.share_of_model(fixture, 0.7)):
            artifact = self.compile(fixture, *flags)
            self.assertGreater(self.inspect(artifact)["placement_bytes"], 0)
            self.assert_scores(artifact, fixture)
            self.assert_tokens(artifact, fixture)

    def check_training(self, fixture: Fixture) -> None:
        self.assert_trains("full", fixture, *IN_USE)
        self.assert_trains("lora", fixture, *IN_USE, "--recompute", "full")


class Training(PlacementTest):
    def test_every_policy_gives_the_same_losses(self) -> None:
        whole = self.inspect(self.compile_for("full", LLAMA, dtype="bf16"))["training"]
        expected = losses(self.run_recipe("full", LLAMA, "--placement", "cuda", dtype="bf16"))
        for policy, budget in (
            ("cpu", whole["device_bytes"]),
            ("const", whole["state_bytes"] // 4),
            ("const", whole["state_bytes"] * 3 // 4),
            ("auto", whole["device_bytes"] - whole["state_bytes"] // 2),
        ):
            flags = ("--placement", policy, "--device-memory", f"{budget}B")
            got = losses(self.run_recipe("full", LLAMA, *flags, dtype="bf16"))
            self.assertEqual(got, expected, flags)
            report = self.inspect(self.scratch / "model.llmc")
            self.assertGreater(report["placement_bytes"], 0)
            self.assertLessEqual(report["placement"]["model_bytes_on_device"], budget)
            if policy != "const":
                self.assertLessEqual(report["training"]["device_bytes"], budget)

    def test_accumulation_and_recomputation(self) -> None:
        half = self.share_of_model(GPT2, 0.5, "--train", "full")
        self.assert_trains("full", GPT2, *half, "--max-batch", 1, "--recompute", "full")

    def test_a_saved_run_has_the_last_update_and_resumes(self) -> None:
        def train(artifact: Path, steps: int, how: str) -> bytes:
            flags = ("--steps", steps, "--schedule", "constant", "--lr", 0.01, how)
            self.llmc(*self.command(artifact, *flags))
            return (self.output / "model.safetensors").read_bytes()

        expected = train(self.compile_for("full", LLAMA), 4, "--overwrite")
        half = self.share_of_model(LLAMA, 0.5, "--train", "full")
        offloaded = self.compile_for("full", LLAMA, *half)
        train(offloaded, 2, "--overwrite")
        self.assertEqual(train(offloaded, 4, "--resume"), expected)


class Sharded(PlacementTest):
    def test_tensor_parallel_serving(self) -> None:
        self.assert_scores(self.compile(LLAMA, *IN_USE, "--mesh", "model=2"), LLAMA)

    def test_both_axes(self) -> None:
        self.assert_trains("full", LLAMA, *IN_USE, "--mesh", "batch=2,model=2")

    def test_fsdp(self) -> None:
        fsdp = ("--mesh", "batch=2", "--layout", "fsdp")
        half = self.share_of_model(LLAMA, 0.5, "--train", "full", *fsdp)
        self.assert_trains("full", LLAMA, *half, *fsdp, "--recompute", "full")
        self.assert_trains("lora", LLAMA, *IN_USE, *fsdp)


class Budgets(PlacementTest):
    def test_a_budget_that_everything_fits_in_changes_nothing(self) -> None:
        plain = self.inspect(self.compile_for("full", LLAMA))
        for policy in ("auto", "cuda", "const"):
            flags = ("--placement", policy, "--device-memory", "1GiB")
            report = self.inspect(self.compile_for("full", LLAMA, *flags))
            self.assertEqual(report["placement_bytes"], 0)
            self.assertEqual(report["train_step"], plain["train_step"])

    def test_the_least_budget_that_is_named_works_and_no_less(self) -> None:
        for policy in ("auto", "cuda", "cpu", "const"):
            flags: list[Word] = ["--placement", policy, "--max-batch", 4]
            words = [
                LLAMA.folder,
                *["--train", "full", "--target", "cpu", "--dtype", "f32", "--max-seq-len", "32"],
            ]
            least = self.least_budget(*words, *flags)
            self.assert_refused(
                [f"{least}B"], "compile", *words, *flags, "--device-memory", f"{least - 1}B"
            )
            self.assert_trains("full", LLAMA, *flags, "--device-memory", f"{least}B")

    def test_the_cache_stays_within_the_budget(self) -> None:
        memory = self.inspect(self.compile(LLAMA))["memory"]
        budget = memory["least_device_bytes"] + memory["cache_page_bytes"]
        artifact = self.compile(LLAMA, "--device-memory", f"{budget}B")
        self.assert_tokens(artifact, LLAMA)
        [figures] = self.lines("bench", artifact, "--prompt-len", 4, "--new-tokens", 2)
        pages = memory["least_cache_pages"] + 1
        self.assertEqual(figures["cache_bytes"], pages * memory["cache_page_bytes"])
        words = ("run", artifact, "--input", self.requests([[1]]), "--cache-tokens", 288)
        self.assert_refused(["288 positions", "--device-memory"], *words)

    def test_sizes_and_shares(self) -> None:
        words = ("compile", LLAMA.folder, "--target", "cpu", "--device-memory")
        for text in ("2048", "0GiB", "-1GiB", "0%", "101%", "nan%", "5 5%"):
            self.assert_refused(["--device-memory", text], *words, text)
        self.assert_refused(["25%", "--device NAME"], *words, "25%")
        artifact = self.compile(LLAMA, "--device-memory", "25%", "--device", "h100")
        self.assertEqual(self.inspect(artifact)["placement"]["budget_bytes"], 20 * 10**9)

    def test_a_store_with_no_room_is_refused_before_loading(self) -> None:
        artifact = self.compile(LLAMA, *IN_USE)
        self.environment["LLMC_OFFLOAD_DIR"] = str(self.scratch / "absent")
        words = ("score", artifact, "--input", self.requests([[1, 2]]))
        self.assert_refused(["absent", "LLMC_OFFLOAD_DIR"], *words)
        (self.scratch / "absent").mkdir()
        self.llmc(*words)
        self.assertEqual(list((self.scratch / "absent").iterdir()), [])


class Reports(PlacementTest):
    def test_flops_and_inspect_agree_on_what_moves(self) -> None:
        sizes = ("--train", "full", "--max-batch", 2, "--max-seq-len", 32, *IN_USE)
        artifact = self.compile(LLAMA, *sizes)
        planned = self.inspect(artifact)["placement"]
        words = ("flops", LLAMA.folder, "--target", "cpu", "--dtype", "f32", *sizes)
        [report] = self.lines(*words, "--batch", 2)
        for key in ("store_bytes", "chunk_bytes", "bytes_to_device", "bytes_from_device"):
            self.assertEqual(report["placement"][key], planned[key], key)
        # An f32 parameter brings its gradient and two moments, and all four are written back.
        state = 16 * LLAMA.expected["parameters"]
        self.assertGreaterEqual(
            min(planned["bytes_to_device"], planned["bytes_from_device"]), state
        )
        self.assertEqual(len(report["memory"]["over_step"]), len(planned["memory_over_step"]))
        for text in (self.llmc(*words), self.llmc("inspect", artifact)):
            self.assertRegex(text, "moved in")
            self.assertRegex(text, "over a step.*█")

    def test_ten_billion_parameters_in_two_gibibytes(self) -> None:
        report = json.loads(self.llmc("flops", *GPT2_10B, "--batch", 32, "--json"))
        plan, parameters = report["placement"], 10_279_047_168
        self.assertLessEqual(plan["model_bytes_on_device"], 2 << 30)
        self.assertAlmostEqual(plan["store_bytes"] / parameters, 18, delta=0.01)
        updated = plan["host_updated_parameters"] + plan["streamed_parameters"]
        self.assertAlmostEqual(updated / parameters, 1, delta=0.001)
        self.assertGreater(plan["bytes_from_device"], 4 * parameters)
        self.assertGreater(plan["predicted_step_s"], report["roofline_s"])

    def test_the_process_takes_the_memory_that_is_planned(self) -> None:
        config = self.scratch / "config.json"
        config.write_text((GPT2.folder / "config.json").read_text())
        self.edit_json(config, n_embd=512, n_head=8, n_layer=12, n_inner=None)
        sizes = ("--random-weights", "--train", "full", "--max-batch", 1, "--max-seq-len", 8)
        artifact = self.compile(config, *sizes, "--device-memory", "300MiB")
        # The compiler's own code, and each thread's workspace, would weigh on so small a plan.
        [figures] = self.lines("bench", artifact, "--threads", 2, program="llmc-run")
        self.assertGreater(figures["store_bytes"], 300 << 20)
        self.assertAlmostEqual(figures["peak_rss_bytes"] / figures["device_bytes"], 1, delta=0.1)

    def test_the_gpt_benchmark(self) -> None:
        words = [sys.executable, ROOT / "tools/benchmarks/gpt.py", GPT2.folder / "config.json"]
        words += [
            "--llmc",
            BIN / "llmc",
            *IN_USE,
            *["--target", "cpu", "--batch", "2", "--seq-len", "16"],
        ]
        figures = json.loads(subprocess.check_output([*map(str, words), "--json"]))
        config = json.loads((GPT2.folder / "config.json").read_text())
        counted = GPT2.expected["parameters"] + config["vocab_size"] * config["n_embd"]
        seconds = figures["train_step_ms"] / 1000
        self.assertAlmostEqual(
            figures["colossal_tflops_per_rank"] * 1e12 * seconds / (8 * counted * 2 * 16), 1
        )
        self.assertGreater(min(figures["forward_ms"], figures["update_alone_ms"]), 0)
        plan = subprocess.check_output([*map(str, words), "--plan-only"], text=True)
        self.assertRegex(plan, r"predicted +\d+ ms")
