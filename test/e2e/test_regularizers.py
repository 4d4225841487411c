"""Dropout, the load-balancing loss and LoRA on experts, beside transformers and PEFT."""

import json
import math
import shutil
import statistics
from array import array

from harness import Fixture, Word
from regularizer_harness import ALL_DROPOUT, EXPERT_TARGETS, REGULARIZERS, RegularizerTest
from tensor_files import read_tensors
from training_harness import LLAMA, REFERENCE, lora_flags, losses

# A token's loss is softplus(-(the mean of 1,000 ones after dropout)).
COUNTER = """
transformer.model "counter" max_positions 16 dtype f32
!x = tensor<?x?x1000xf32>
!one = tensor<?x?x1xf32>
func.func private @drop(%x: !x) -> !x {
  %ones = transformer.splat 1.0 : !x
  %kept = transformer.dropout %ones rate 0.3 : !x
  %zeros = arith.subf %x, %x : !x
  %sum = arith.addf %zeros, %kept : !x
  return %sum : !x
}
func.func @forward(%ids: tensor<?x?xi32>) -> tensor<?x?x2xf32> {
  %table = transformer.weight "table" : tensor<2x1000xf32>
  %x = transformer.embedding %ids, %table : tensor<?x?xi32>, tensor<2x1000xf32>
  %y = transformer.layer 0 @drop(%x) : (!x) -> !x
  %sum = transformer.reduce sum %y : !x
  %count = transformer.splat 1000.0 : !one
  %mean = arith.divf %sum, %count : !one
  %zero = transformer.splat 0.0 : !one
  %logits = transformer.concat %mean, %zero : !one, !one
  return %logits : tensor<?x?x2xf32>
}
"""


class Dropout(RegularizerTest):
    def test_the_count_of_kept_elements_is_binomial(self) -> None:
        (self.scratch / "counter.mlir").write_text(COUNTER)
        artifact = self.compile(
            "counter.mlir", "--train", "full", "--random-weights", "--max-seq-len", 16
        )
        data = ("--data", self.requests([[1, 0]]), "--batch", 1, "--steps", 1000)
        lines = self.lines("train", artifact, *data, "-o", self.output)
        counts = [-700 * math.log(math.expm1(loss)) for loss in losses(lines)]
        self.assertLess(max(abs(count - round(count)) for count in counts), 0.01)
        deviation = math.sqrt(1000 * 0.3 * 0.7)
        self.assertAlmostEqual(statistics.mean(counts), 700, delta=4 * deviation / math.sqrt(1000))
        self.assertAlmostEqual(statistics.stdev(counts), deviation, delta=0.1 * deviation)

    def test_losses_are_distributed_as_in_pytorch(self) -> None:
        """Two means may differ by four standard errors."""
        draws = REGULARIZERS.expected["draws"]
        for case in REGULARIZERS.expected["dropout"]:
            with self.subTest(model=case["model"], change=case["change"]):
                flags: tuple[Word, ...] = ("--lr", 0, "--batch", 10, "--steps", draws)
                if "lora_dropout" in case["change"]:
                    adapter = shutil.copytree(REFERENCE.folder / "llama", self.scratch / "adapter")
                    self.edit_json(adapter / "adapter_config.json", **case["change"])
                    self.environment["LLMC_CACHE"] = str(self.scratch / "cache")
                    artifact = self.compile_for("lora", LLAMA)
                    flags += ("--adapter", adapter)
                else:
                    model = self.edited(case["model"], case["change"])
                    artifact = self.compile(model, "--train", "full")
                lines = self.lines(*self.command(artifact, "--overwrite", *flags))
                for key in "loss", "grad_norm":
                    mean, deviation = case[key]
                    got = [line[key] for line in lines]
                    error = deviation * math.sqrt(2 / draws)
                    self.assertAlmostEqual(statistics.mean(got), mean, delta=4 * error, msg=key)
                    self.assertAlmostEqual(statistics.stdev(got) / deviation, 1, delta=0.3, msg=key)

    def test_packing_recomputation_and_fusion_leave_the_draws_alone(self) -> None:
        self.assert_same_dropout("--max-batch", 1, "--recompute", "full")
        self.assert_same_dropout("--no-fusion")

    def test_it_is_off_where_it_should_be(self) -> None:
        gpt2 = Fixture("gpt2")
        model = self.edited("gpt2", ALL_DROPOUT)
        without = self.compile(model, "--train", "full", "--no-dropout")
        self.assert_follows("full", gpt2, self.train_by_recipe(without))
        artifact = self.compile(model, "--train", "full")
        self.assert_follows("full", gpt2, self.train_by_recipe(artifact, "--no-dropout"))
        self.assert_scores(artifact, gpt2)

        def first_lines(*flags: Word) -> list[dict[str, float]]:
            fixed = ("--overwrite", "--no-shuffle", "--eval-fraction", 0.3, "--steps", 1)
            return self.lines(*self.command(artifact, *fixed, *flags))[:2]

        (held_out, step), (same, other) = first_lines(), first_lines("--seed", 1)
        self.assertEqual(held_out, same)
        self.assertEqual(held_out, first_lines("--no-dropout")[0])
        self.assertNotEqual(step["loss"], other["loss"])

    def test_an_adapters_rate_is_applied_saved_or_refused(self) -> None:
        artifact = self.compile_for("lora", LLAMA, "--lora-dropout", 0.25)
        done = self.attempt(*self.command(artifact, "--steps", 1))
        self.assertIn("rates of dropout: activations 0.25", done.stderr)
        start = self.output.rename(self.scratch / "start")
        saved = json.loads((start / "adapter_config.json").read_text())
        self.assertEqual(saved["lora_dropout"], 0.25)
        plain = self.compile(LLAMA, "--train", "lora", *lora_flags(LLAMA))
        words = self.command(plain, "--adapter", start, "--steps", 1)
        self.assert_refused(["--lora-dropout 0.25", "--no-dropout"], *words, program="llmc-run")
        self.llmc(*words, "--no-dropout", program="llmc-run")

    def test_bad_rates(self) -> None:
        for rate in -0.1, 1.5, "high":
            model = self.edited("llama", {"attention_dropout": rate})
            self.assert_refused(["attention_dropout"], "compile", model, "--train", "full")
        lora = ("compile", LLAMA.folder, "--lora-dropout")
        self.assert_refused(["--lora-dropout", "below 1"], *lora, 1, "--train", "lora")
        self.assert_refused(["--lora-dropout", "--train lora"], *lora, 0.1, "--train", "full")


class Experts(RegularizerTest):
    def test_the_load_balancing_loss(self) -> None:
        for name in REGULARIZERS.expected["balanced"]:
            with self.subTest(name):
                self.assert_balances(name)

    def test_the_load_balancing_loss_is_the_same_when_a_step_accumulates(self) -> None:
        self.assert_balances("mixtral", "--max-batch", 1, "--recompute", "full")

    def test_lora(self) -> None:
        for name in EXPERT_TARGETS:
            with self.subTest(name):
                self.assert_adapts_experts(name)

    def test_an_adapter_of_experts_runs_unmerged(self) -> None:
        """The runtime takes a named adapter only where it can."""
        for name, targets in EXPERT_TARGETS.items():
            with self.subTest(name):
                adapter = Fixture(f"adapters/{name}")
                base = Fixture(adapter.expected["base"])
                artifact = self.compile(base, "--adapters", 2, "--lora-targets", targets)
                rows = [("a", adapter.expected["score"][-1]), (None, base.expected["score"][-1])]
                path = self.requests({"tokens": row["tokens"], "adapter": a} for a, row in rows)
                words = ("score", artifact, "--input", path, "--adapter", f"a={adapter.folder}")
                lines = self.lines(*words, program="llmc-run")
                for line, (_, row) in zip(lines, rows, strict=True):
                    for got, wanted in zip(line["logprobs"], row["logprobs"], strict=True):
                        self.assertAlmostEqual(got, wanted, delta=1e-4)


class NewWeights(RegularizerTest):
    def test_an_edited_model_keeps_the_weights_that_it_has(self) -> None:
        model = self.edited("llama", {"num_hidden_layers": 3})
        artifact = self.compile(model, "--train", "full")
        self.assert_refused(["layers.2", "--init-missing"], *self.command(artifact))
        self.llmc(*self.command(artifact, "--init-missing", "--lr", 0))
        old, new = (read_tensors(folder / "model.safetensors") for folder in (model, self.output))
        self.assertEqual(
            {name: new[name] for name in old}, {k: t.widened() for k, t in old.items()}
        )
        self.assertEqual(len(new) - len(old), 9)
        self.assertTrue(all(any(tensor.data) for tensor in new.values()))
        self.llmc(*self.command(artifact, "--init-missing", "--lr", 0, "--seed", 1, "--overwrite"))
        self.assertNotEqual(read_tensors(self.output / "model.safetensors"), new)
        lora = self.compile(model, "--train", "lora")
        self.assert_refused(["--train full"], *self.command(lora, "--init-missing"))

    def test_new_biases_and_gains_change_nothing(self) -> None:
        artifact = self.compile(self.edited("llama", {"mlp_bias": True}), "--train", "full")
        first = losses(self.train_by_recipe(artifact, "--init-missing"))[0]
        self.assertAlmostEqual(first, REFERENCE.expected["full llama"]["loss"][0], delta=2e-4)
        for name, neutral in ("llama", 1.0), ("gemma", 0.0):
            artifact = self.compile(self.edited(name, {"num_hidden_layers": 3}), "--train", "full")
            self.llmc(*self.command(artifact, "--init-missing", "--lr", 0, "--overwrite"))
            saved = read_tensors(self.output / "model.safetensors")
            gain = array("f", saved["model.layers.2.input_layernorm.weight"].data)
            self.assertEqual(set(gain), {neutral})
