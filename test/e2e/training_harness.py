"""Runs the recipe of test/fixtures/make_training.py, and holds llmc to PyTorch's figures."""

import json
from pathlib import Path

from harness import Fixture, Json, LlmcTest, Word

REFERENCE = Fixture("training")
LOSS_TOLERANCE = 2e-4
NORM_TOLERANCE = 1e-3  # Relative.
LLAMA = Fixture("llama")
WITH_ADAPTERS = [Fixture(path.name) for path in sorted(REFERENCE.folder.iterdir()) if path.is_dir()]


def losses(lines: list[Json]) -> list[float]:
    return [line["loss"] for line in lines if "loss" in line]


def lora_flags(fixture: Fixture) -> tuple[Word, ...]:
    """The rank and the targets of the fixture's adapter."""
    config = json.loads((REFERENCE.folder / fixture.name / "adapter_config.json").read_text())
    return ("--lora-rank", config["r"], "--lora-targets", ",".join(config["target_modules"]))


class TrainingTest(LlmcTest):
    def setUp(self) -> None:
        super().setUp()
        self.output = self.scratch / "tuned"

    def compile_for(self, kind: str, fixture: Fixture, *flags: Word, **how: str) -> Path:
        flags += lora_flags(fixture) if kind == "lora" else ()
        return self.compile(fixture, "--train", kind, "--max-seq-len", 32, *flags, **how)

    def command(self, artifact: Path, *flags: Word) -> list[Word]:
        """Trains on the reference's rows into self.output."""
        data = self.requests(REFERENCE.expected["rows"])
        return ["train", artifact, "--data", data, "-o", self.output, *flags]

    def run_recipe(self, kind: str, fixture: Fixture, *flags: Word, **how: str) -> list[Json]:
        return self.follow_recipe(self.compile_for(kind, fixture, *flags, **how), kind, fixture)

    def follow_recipe(self, artifact: Path, kind: str, fixture: Fixture) -> list[Json]:
        start = ("--adapter", REFERENCE.folder / fixture.name) if kind == "lora" else ()
        return self.train_by_recipe(artifact, *start, rate=kind)

    def train_by_recipe(self, artifact: Path, *flags: Word, rate: str = "full") -> list[Json]:
        recipe = REFERENCE.expected["recipe"] | {"lr": REFERENCE.expected["rates"][rate]}
        words = [word for key, value in recipe.items() for word in (f"--{key}", value)]
        return self.lines(*self.command(artifact, "--no-shuffle", "--overwrite", *words, *flags))

    def assert_trains(self, kind: str, fixture: Fixture, *flags: Word, **how: str) -> None:
        self.assert_follows(kind, fixture, self.run_recipe(kind, fixture, *flags, **how))

    def assert_follows(self, kind: str, fixture: Fixture, lines: list[Json]) -> None:
        self.assert_steps(lines, REFERENCE.expected[f"{kind} {fixture.name}"])

    def assert_steps(self, lines: list[Json], wanted: Json) -> None:
        """AdamW hides a gradient's scale, so its norm is compared too."""
        steps = zip(lines, wanted["loss"], wanted["grad_norm"], wanted["lr"], strict=True)
        for line, loss, norm, rate in steps:
            self.assertAlmostEqual(line["loss"], loss, delta=LOSS_TOLERANCE, msg=line)
            self.assertAlmostEqual(line["grad_norm"], norm, delta=NORM_TOLERANCE * norm, msg=line)
            self.assertAlmostEqual(line["lr"], rate, delta=1e-6 * rate, msg=line)

    def assert_trains_in_bf16(self, kind: str, fixture: Fixture, *flags: Word, **how: str) -> None:
        """A mean is off by no more than its terms are on average, which PyTorch's bf16 measures."""
        got = losses(self.run_recipe(kind, fixture, *flags, dtype="bf16", **how))
        wanted = REFERENCE.expected[f"{kind} {fixture.name}"]
        for loss, exact, bound in zip(got, wanted["loss"], wanted["bf16_mean_error"], strict=True):
            self.assertAlmostEqual(loss, exact, delta=bound)
