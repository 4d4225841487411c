"""Quantized safetensors give the answers that transformers does on their dequantized weights."""

import json
import statistics
from pathlib import Path

from harness import ROOT, TOLERANCE, Fixture, LlmcTest, Word, for_each
from tensor_files import read_tensors
from training_harness import LOSS_TOLERANCE, NORM_TOLERANCE, REFERENCE, TrainingTest, losses

MODELS = {
    path.name: Fixture(f"schemes/models/{path.name}")
    for path in sorted((ROOT / "test/fixtures/schemes/models").iterdir())
}
AWQ, GPTQ, MXFP4 = MODELS["awq"], MODELS["gptq"], MODELS["mxfp4"]
ADAPTER = AWQ.folder / "adapter"
TARGETS = "q_proj,k_proj,v_proj,o_proj,gate_proj,up_proj,down_proj"
LORA = ("--train", "lora", "--lora-rank", 3, "--lora-targets", TARGETS, "--max-seq-len", 33)


@for_each(MODELS.values())
class Parity(LlmcTest):
    def check_parity(self, fixture: Fixture) -> None:
        artifact = self.compile(fixture)
        self.assert_scores(artifact, fixture)
        self.assert_tokens(artifact, fixture)

    def test_tensor_parallel(self) -> None:
        for fixture in (AWQ, GPTQ, MXFP4):
            with self.subTest(fixture.name):
                self.assert_scores(self.compile(fixture, "--mesh", "model=2"), fixture)

    def weight_bytes(self, source: Path) -> int:
        [report] = self.lines("flops", source, "--dtype", "bf16", "--max-seq-len", 32)
        return int(report["memory"]["weight_bytes"])

    def test_weights_stay_packed_and_a_config_alone_counts_them(self) -> None:
        for name in ("awq", "compressed", "fp8", "mxfp4", "gptq-gpt2"):
            with self.subTest(name):
                folder = MODELS[name].folder
                config = self.scratch / "shape.json"
                config.write_bytes((folder / "config.json").read_bytes())
                held = self.weight_bytes(folder)
                stored = read_tensors(folder / "model.safetensors").values()
                self.assertLessEqual(held, 1.3 * sum(len(tensor.data) for tensor in stored))
                self.assertEqual(self.weight_bytes(config), held)


class Training(TrainingTest):
    def served_loss(self, artifact: Path, *flags: Word) -> float:
        rows = self.requests(REFERENCE.expected["rows"])
        answers = self.lines("score", artifact, "--input", rows, *flags)
        return -statistics.fmean(value for answer in answers for value in answer["logprobs"])

    def first_loss(self, artifact: Path, *flags: Word) -> float:
        """Over all the rows, before the one update."""
        whole = ("--steps", 1, "--batch", len(REFERENCE.expected["rows"]), "--overwrite")
        return losses(self.lines(*self.command(artifact, *whole, *flags)))[0]

    def recipe(self, artifact: Path) -> list[Word]:
        recipe = REFERENCE.expected["recipe"] | {"lr": REFERENCE.expected["rates"]["lora"]}
        words = [word for key, value in recipe.items() for word in (f"--{key}", value)]
        return self.command(artifact, "--no-shuffle", "--overwrite", *words)

    def assert_floats(self, folder: Path, dtype: str) -> None:
        self.assertNotIn("quantization_config", json.loads((folder / "config.json").read_text()))
        tensors = read_tensors(folder / "model.safetensors")
        self.assertEqual({tensor.dtype for tensor in tensors.values()}, {dtype})
        self.assertEqual({name.rpartition(".")[2] for name in tensors}, {"weight"})

    def test_lora_follows_peft_and_its_adapter_is_served_and_merged(self) -> None:
        training = self.compile(AWQ, *LORA, name="training.llmc")
        lines, wanted = (
            self.lines(*self.recipe(training), "--adapter", ADAPTER),
            AWQ.expected["lora"],
        )
        for line, loss, norm in zip(lines, wanted["loss"], wanted["grad_norm"], strict=True):
            self.assertAlmostEqual(line["loss"], loss, delta=LOSS_TOLERANCE)
            self.assertAlmostEqual(line["grad_norm"], norm, delta=NORM_TOLERANCE * norm)

        adapter, merged = self.output.rename(self.scratch / "adapter"), self.scratch / "merged"
        loss = self.first_loss(training, "--adapter", adapter)
        served = self.served_loss(self.compile(AWQ), "--adapter", adapter)
        self.assertAlmostEqual(served, loss, delta=TOLERANCE)
        self.llmc("merge", AWQ.folder, "--adapter", adapter, "-o", merged, "--dtype", "f32")
        self.assert_floats(merged, "F32")
        self.assertAlmostEqual(self.served_loss(self.compile(merged)), loss, delta=TOLERANCE)
        self.llmc("merge", AWQ.folder, "--adapter", adapter, "-o", self.scratch / "narrow")
        self.assert_floats(self.scratch / "narrow", "BF16")

    def test_lora_on_a_base_that_llmc_rounds(self) -> None:
        llama = self.scratch / "floats"
        self.llmc("merge", AWQ.folder, "--adapter", ADAPTER, "-o", llama)
        training = self.compile(llama, *LORA, "--quantize", "int4", name="training.llmc")
        serving = self.compile(llama, "--quantize", "int4")
        before = self.served_loss(serving)
        self.assertAlmostEqual(self.first_loss(training), before, delta=TOLERANCE)
        self.llmc(*self.recipe(training))
        adapter = self.output.rename(self.scratch / "adapter")
        after = self.served_loss(serving, "--adapter", adapter)
        self.assertLess(after, before - 0.1)
        self.assertAlmostEqual(
            self.first_loss(training, "--adapter", adapter), after, delta=TOLERANCE
        )

    def test_a_full_fine_tune_saves_floats(self) -> None:
        training = self.compile(AWQ, "--train", "full", "--max-seq-len", 33)
        self.first_loss(training, "--lr", 1e-12)
        self.assert_floats(self.output, "F32")
        self.assert_scores(self.compile(self.output), AWQ)

    def test_a_run_resumes_only_on_the_same_codes(self) -> None:
        base = self.copy(AWQ)
        command = self.command(self.compile(base, *LORA), "--steps", 2, "--save-every", 1)
        self.llmc(*command)
        self.llmc(*command, "--resume")
        path = base / "model.safetensors"
        codes = read_tensors(path)["model.layers.1.mlp.up_proj.qweight"].data
        path.write_bytes(path.read_bytes().replace(codes, codes[:-1] + bytes([codes[-1] ^ 1])))
        self.assert_refused(["weights with hash"], *command, "--resume")
