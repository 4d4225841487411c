"""Training on a mesh gives PyTorch's losses and one device's files, and resumes on any other.

Every fixture has 101 tokens, so each mesh with a model axis pads the vocabulary.
"""

import json
import signal
import struct
import subprocess
from array import array
from pathlib import Path

from harness import BIN, Fixture, Word
from ranks.checks import MPIRUN, RanksTest
from regularizer_harness import RegularizerTest
from training_harness import LLAMA, LOSS_TOLERANCE, REFERENCE, TrainingTest, losses

GPT2, EXPERTS = Fixture("gpt2-erf-scaled"), Fixture("qwen3-moe")
STATE = "training_state/optimizer.safetensors"


def on(mesh: str, layout: str = "tensor") -> tuple[Word, ...]:
    return ("--mesh", mesh, "--layout", layout)


def header_and_values(file: Path) -> tuple[bytes, "array[float]"]:
    """Of safetensors in f32."""
    whole = file.read_bytes()
    end = 8 + struct.unpack_from("<Q", whole)[0]
    return whole[:end], array("f", whole[end:])


class Losses(RanksTest, RegularizerTest):
    def test_replicas_with_uneven_and_empty_passes(self) -> None:
        self.assert_trains("full", GPT2, *on("batch=3", "fsdp"), "--max-batch", 1)

    def test_a_fused_and_transposed_projection(self) -> None:
        self.assert_trains("full", GPT2, *on("model=2"))

    def test_fewer_kv_heads_than_ranks(self) -> None:
        self.assert_trains("full", Fixture("llama-linear-biases"), *on("model=4"))

    def test_experts(self) -> None:
        self.assert_trains("full", EXPERTS, *on("batch=2,model=2", "fsdp"))

    def test_lora_on_both_axes(self) -> None:
        self.assert_trains("lora", LLAMA, *on("batch=2,model=2", "fsdp"))

    def test_dropout(self) -> None:
        self.assert_same_dropout(*on("batch=2,model=2"))

    def test_the_load_balancing_loss(self) -> None:
        self.assert_balances("mixtral", *on("batch=2,model=2", "fsdp"), "--max-batch", 2)

    def test_lora_on_experts(self) -> None:
        self.assert_adapts_experts("mixtral-all-linear", *on("batch=2,model=2", "fsdp"))

    def test_bf16(self) -> None:
        self.assert_trains_in_bf16("full", LLAMA, *on("batch=2,model=2", "fsdp"))


class Saves(RanksTest, TrainingTest):
    def assert_close(self, got: list[float], wanted: list[float]) -> None:
        for loss, exact in zip(got, wanted, strict=True):
            self.assertAlmostEqual(loss, exact, delta=LOSS_TOLERANCE)

    def saved_files(self) -> dict[Path, bytes]:
        files = (path for path in self.output.rglob("*") if path.is_file())
        return {path: path.read_bytes() for path in files}

    def test_at_a_rate_of_zero_the_weights_are_saved_as_by_one_device(self) -> None:
        for kind, fixture, mesh, flags in (
            ("full", GPT2, on("batch=2,model=2", "fsdp"), ()),
            ("full", EXPERTS, on("model=2"), ("--random-weights",)),
            ("lora", GPT2, on("model=2"), ()),
        ):
            with self.subTest(fixture.name):
                saves, states, first_losses = [], [], []
                for how in ((), mesh):
                    words = self.command(self.compile(fixture, "--train", kind, *how), *flags)
                    self.llmc(*words, "--steps", 1, "--batch", 4, "--lr", 0, "--overwrite")
                    states.append(header_and_values(self.output / STATE))
                    (self.output / STATE).unlink()
                    curve = self.output / "training_state/losses.json"
                    first_losses.append(json.loads(curve.read_text())["training"][0][1])
                    curve.unlink()
                    saves.append(self.saved_files())
                self.assertAlmostEqual(*first_losses, delta=LOSS_TOLERANCE)
                self.assertEqual(saves[0], saves[1])
                (header, alone), (same_header, sharded) = states
                self.assertEqual(header, same_header)
                # The first moments are a tenth of the clipped gradient, whose norm is at most 1.
                error = max(abs(a - b) for a, b in zip(alone, sharded, strict=True))
                self.assertLess(error, 1e-6)

    def assert_resumes(self, kind: str, fixture: Fixture, *meshes: tuple[Word, ...]) -> None:
        """Two steps on each mesh. Only the first names the batch."""

        def train(mesh: tuple[Word, ...], *flags: Word) -> list[float]:
            artifact = self.compile_for(kind, fixture, *mesh)
            return losses(self.lines(*self.command(artifact, "--lr", 3e-3, *flags)))

        got = train(meshes[0], "--batch", 3, "--steps", 2)
        for mesh in meshes[1:]:
            got += train(mesh, "--resume", "--steps", len(got) + 2)
        self.assert_close(got, train((), "--batch", 3, "--steps", len(got), "--overwrite"))

    def test_a_whole_model_resumes_on_other_meshes(self) -> None:
        self.assert_resumes("full", GPT2, on("model=2"), on("batch=2", "fsdp"), ())

    def test_an_adapter_resumes_on_other_meshes(self) -> None:
        self.assert_resumes("lora", LLAMA, (), on("batch=2,model=2", "fsdp"))

    def test_only_rank_0_needs_the_data_and_until_resuming_the_output(self) -> None:
        artifact, elsewhere = self.compile_for("full", LLAMA, *on("model=2")), self.scratch / "far"
        elsewhere.mkdir()
        data = self.requests(REFERENCE.expected["rows"]).name

        def train(steps: int) -> subprocess.CompletedProcess[str]:
            flags = ("--data", data, "-o", "tuned", "--resume", "--steps", str(steps))
            rank = ("-np", "1", str(BIN / "llmc"), "train", str(artifact), *flags)
            mpirun = (str(MPIRUN), "--allow-run-as-root", "--oversubscribe")
            local = ("--mca", "plm_rsh_agent", "false")
            command = [*mpirun, *local, *rank, ":", "-wdir", str(elsewhere), *rank]
            return subprocess.run(
                command, cwd=self.scratch, capture_output=True, text=True, timeout=600, check=False
            )

        done = train(1)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertTrue((self.output / STATE).exists())
        self.assertEqual(list(elsewhere.iterdir()), [])
        self.assertIn("every host needs the output folder", train(2).stderr)

    def test_ctrl_c_saves_the_last_step(self) -> None:
        words = self.command(self.compile_for("full", LLAMA, *on("batch=2")), "--json")
        command = [str(word) for word in (BIN / "llmc", *words, "--steps", 1_000_000)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
            assert run.stdout
            lines = [run.stdout.readline() for _ in range(3)]
            run.send_signal(signal.SIGINT)
            lines += run.stdout.readlines()
        self.assertEqual(run.returncode, -signal.SIGINT)
        record = json.loads((self.output / "training_state/run.json").read_text())
        self.assertEqual(record["step"], len(lines))
        self.assertEqual(record["run"]["--batch"], "4", "the replicas share --max-batch")


class Commands(RanksTest, TrainingTest):
    def test_piped_data_and_held_out_losses_with_one_rank_printing(self) -> None:
        data = self.requests(REFERENCE.expected["rows"]).read_text()
        flags = ("--steps", 2, "--batch", 4, "--eval-fraction", 0.3, "--overwrite", "--json")
        runs = []
        for mesh in ((), on("batch=2,model=2")):
            artifact = self.compile_for("full", LLAMA, *mesh)
            runs.append(
                self.attempt("train", artifact, "--data", "-", "-o", "tuned", *flags, stdin=data)
            )
        alone, sharded = runs
        self.assertEqual((sharded.returncode, sharded.stderr), (0, alone.stderr))
        for got, wanted in zip(sharded.stdout.splitlines(), alone.stdout.splitlines(), strict=True):
            for key in ("step", "tokens", "loss", "eval_loss"):
                value, exact = json.loads(got).get(key, 0), json.loads(wanted).get(key, 0)
                self.assertAlmostEqual(value, exact, delta=LOSS_TOLERANCE)

    def test_a_failure_on_rank_0_or_on_all_is_one_line(self) -> None:
        artifact = self.compile_for("full", LLAMA, *on("batch=2"))
        failing: dict[str, list[Word]] = {
            "absent.jsonl": ["train", artifact, "--data", "absent.jsonl", "-o", self.output],
            "not finite": self.command(artifact, "--lr", 1e38, "--weight-decay", 1e3),
        }
        for cause, words in failing.items():
            done = self.attempt(*words)
            self.assertEqual((done.returncode, done.stderr.count(cause)), (1, 1), done.stderr)
            self.assertFalse(self.output.exists())

    def test_an_adapter_is_merged_into_each_share(self) -> None:
        dora = Fixture("adapters/dora")
        artifact = self.compile(Fixture(dora.expected["base"]), *on("model=2"))
        self.assert_scores(artifact, dora, "--adapter", dora.folder)

    def test_bench_counts_the_tokens_of_all_replicas(self) -> None:
        artifact = self.compile_for("lora", LLAMA, *on("batch=2"))
        [figures] = self.lines("bench", artifact, "--prompt-len", 10)
        self.assertEqual((figures["ranks"], figures["batch"]), (2, 4))
        self.assertAlmostEqual(figures["train_tokens_per_s"] * figures["train_step_ms"], 40_000)
