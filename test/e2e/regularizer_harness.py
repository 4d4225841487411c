"""Checks of dropout, the load-balancing loss and adapted experts that every target must pass."""

import json
from pathlib import Path

from harness import Fixture, Json, Word
from training_harness import TrainingTest

REGULARIZERS = Fixture("regularizers")
ALL_DROPOUT = {"attn_pdrop": 0.3, "embd_pdrop": 0.2, "resid_pdrop": 0.1}
# By adapter, the targets that give its factors.
EXPERT_TARGETS = {
    "mixtral-all-linear": "all-linear",
    "deepseek-all-linear": "all-linear",
    "gpt-oss-experts": "gate_up_proj,experts.down_proj",
    "gemma4-experts": "q_proj,gate_up_proj",
    "router": "experts.down_proj,gate",
}


def as_expected(lines: list[Json]) -> Json:
    return {key: [line[key] for line in lines] for key in ("loss", "grad_norm", "lr")}


class RegularizerTest(TrainingTest):
    def edited(self, name: str, change: Json) -> Path:
        model = self.copy(Fixture(name), f"checkpoint-{len(list(self.scratch.iterdir()))}")
        config = json.loads((model / "config.json").read_text())
        (model / "config.json").write_text(json.dumps(config | change))
        return model

    def assert_same_dropout(self, *flags: Word, **how: str) -> None:
        """As on one CPU with no flags."""
        model = self.edited("gpt2-erf-scaled", ALL_DROPOUT)
        wanted = self.train_by_recipe(self.compile(model, "--train", "full"))
        got = self.train_by_recipe(self.compile(model, "--train", "full", *flags, **how))
        self.assert_steps(got, as_expected(wanted))

    def assert_balances(self, name: str, *flags: Word, **how: str) -> None:
        model = self.edited(name, REGULARIZERS.expected["balance"])
        artifact = self.compile(model, "--train", "full", "--max-seq-len", 40, *flags, **how)
        self.assert_steps(self.train_by_recipe(artifact), REGULARIZERS.expected["balanced"][name])

    def assert_adapts_experts(self, name: str, *flags: Word, **how: str) -> None:
        adapter = Fixture(f"adapters/{name}")
        lora = ("--train", "lora", "--lora-rank", 2, "--lora-targets", EXPERT_TARGETS[name])
        artifact = self.compile(Fixture(adapter.expected["base"]), *lora, *flags, **how)
        lines = self.train_by_recipe(artifact, "--adapter", adapter.folder)
        self.assert_steps(lines, REGULARIZERS.expected["adapted"][name])
