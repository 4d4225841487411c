"""PEFT and transformers load what `llmc train` saves, and give it llmc's log-probabilities."""

import importlib
import importlib.util
import unittest
from pathlib import Path
from typing import Any

from harness import TOLERANCE, Fixture, LlmcTest, Word

ROWS = [row["tokens"] for row in reversed(Fixture("llama").expected["score"])]


@unittest.skipUnless(importlib.util.find_spec("peft"), "this Python has no transformers and PEFT")
class SavedModels(LlmcTest):
    def train(self, base: Fixture | Path, *flags: Word) -> tuple[Path, Path]:
        """Returns the artifact and the saved folder."""
        artifact, tuned = self.compile(base, "--train", *flags), self.scratch / "tuned"
        data = self.requests(ROWS)
        recipe = ("--steps", 4, "--lr", 3e-3, "--overwrite")
        self.llmc("train", artifact, "--data", data, "-o", tuned, *recipe)
        return artifact, tuned

    def load(self, folder: Path) -> Any:
        model, report = importlib.import_module(
            "transformers"
        ).AutoModelForCausalLM.from_pretrained(folder, dtype="float32", output_loading_info=True)
        self.assertFalse(any(report.values()), report)
        return model

    def assert_agrees(self, model: Any, artifact: Path, *flags: Word) -> None:
        tokens = importlib.import_module("torch").tensor(ROWS[0])
        table = model.eval()(tokens[None]).logits[0, :-1].log_softmax(-1)
        wanted = table.gather(1, tokens[1:, None])[:, 0].tolist()

        def error(*given: Word) -> float:
            [answer] = self.lines("score", artifact, "--input", self.requests(ROWS[:1]), *given)
            return float(max(abs(a - b) for a, b in zip(answer["logprobs"], wanted, strict=True)))

        self.assertLessEqual(error(*flags), TOLERANCE)
        self.assertGreater(error(), 100 * TOLERANCE, "training changed nothing")

    def assert_peft_agrees(self, base: Fixture, *flags: Word) -> None:
        artifact, tuned = self.train(base, "lora", *flags)
        peft = importlib.import_module("peft")
        model = peft.PeftModel.from_pretrained(self.load(base.folder), str(tuned))
        self.assert_agrees(model, artifact, "--adapter", tuned)

    def assert_transformers_agrees(self, base: Fixture) -> None:
        artifact, tuned = self.train(base, "full")
        self.assert_agrees(self.load(tuned), artifact, "--weights", tuned)

    def test_llama_adapter(self) -> None:
        self.assert_peft_agrees(Fixture("llama"), "--lora-targets", "all-linear")

    def test_gpt2_adapter(self) -> None:
        self.assert_peft_agrees(Fixture("gpt2"))

    def test_adapters_of_experts(self) -> None:
        for name in "mixtral", "qwen3-moe", "deepseek-v3", "gpt-oss", "gemma4-moe", "qwen3.5-moe":
            with self.subTest(name):
                self.assert_peft_agrees(Fixture(name), "--lora-targets", "all-linear")

    def test_whole_gpt2(self) -> None:
        self.assert_transformers_agrees(Fixture("gpt2"))

    def test_a_model_trained_from_a_lone_config(self) -> None:
        lone = self.scratch / "lone.json"
        lone.write_text((Fixture("gpt2").folder / "config.json").read_text())
        artifact, tuned = self.train(lone, "full", "--random-weights")
        self.assert_agrees(self.load(tuned), artifact, "--weights", tuned)

    def test_whole_model_with_experts(self) -> None:
        self.assert_transformers_agrees(Fixture("mixtral"))
