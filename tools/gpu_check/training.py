"""Seven train steps of tiny models, held to the losses that PyTorch gave for test/fixtures."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from gpu_check.host import Host
from gpu_check.model import Artifact, Check, Failed, Outcome
from gpu_check.trials import try_models

REFERENCE, REGULARIZERS = "test/fixtures/training", "test/fixtures/regularizers"
LOSS_TOLERANCE = 2e-4
NORM_TOLERANCE = 1e-3  # Relative.


def read_answers(folder: Path) -> Any:
    return json.loads((folder / "expected.json").read_text())


@dataclass(frozen=True)
class TrainingCase:
    kind: str
    fixture: str
    dtype: str = "f32"
    flags: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return "-".join([self.fixture, self.dtype, self.kind, *(x.lstrip("-") for x in self.flags)])

    @property
    def folder(self) -> str:
        return f"test/fixtures/{self.fixture}"

    @property
    def adapter(self) -> str:
        return f"{REFERENCE}/{self.fixture}"

    def recipe(self, reference: dict[str, Any]) -> dict[str, Any]:
        start = {"adapter": self.adapter} if self.kind == "lora" else {}
        return {**reference["recipe"], "lr": reference["rates"][self.kind], **start}

    def answers(self, root: Path) -> Any:
        return read_answers(root / REFERENCE)[f"{self.kind} {self.fixture}"]

    def artifact(self, architecture: str) -> Artifact:
        flags = f"--train {self.kind} --dtype {self.dtype} --max-batch 4 --max-seq-len 32".split()
        # An archive that was packed without this check has no adapter, and needs no flags.
        path = Path(__file__).parents[2] / self.adapter / "adapter_config.json"
        if self.kind == "lora" and path.exists():
            config = json.loads(path.read_text())
            adapts_experts = config.get("target_parameters")
            targets = "all-linear" if adapts_experts else ",".join(config["target_modules"])
            flags += ["--lora-rank", str(config["r"]), "--lora-targets", targets]
        return Artifact(self.name, self.folder, architecture, (*flags, *self.flags))


class AdaptedExperts(TrainingCase):
    """PEFT's all-linear on a mixture."""

    @property
    def adapter(self) -> str:
        return f"test/fixtures/adapters/{self.fixture}-all-linear"

    def recipe(self, reference: dict[str, Any]) -> dict[str, Any]:
        return super().recipe(reference) | {"lr": reference["rates"]["full"]}

    def answers(self, root: Path) -> Any:
        return read_answers(root / REGULARIZERS)["adapted"][Path(self.adapter).name]


@dataclass
class TrainingParity(Check):
    name: str
    architecture: str
    cases: Sequence[TrainingCase]

    def __post_init__(self) -> None:
        self.source_folders = [REFERENCE, REGULARIZERS, *(case.folder for case in self.cases)]
        self.source_folders += [case.adapter for case in self.cases if type(case) is AdaptedExperts]
        self.artifacts = [case.artifact(self.architecture) for case in self.cases]

    def run(self, host: Host) -> Outcome:
        host.require(self.architecture)
        return try_models(host, self.models())

    def models(self) -> dict[str, Callable[[Host], float]]:
        return {case.name: partial(self.compare, case=case) for case in self.cases}

    def compare(self, host: Host, case: TrainingCase) -> float:
        """Returns the largest error, as a share of what is allowed."""
        reference = read_answers(host.root / REFERENCE)
        data = host.write_lines({"tokens": row} for row in reference["rows"])
        recipe = case.recipe(reference)
        steps = host.llmc(
            *("train", case.artifact(self.architecture).path, "--weights", case.folder),
            *("--data", data, "-o", host.new_folder(), "--no-shuffle"),
            *(word for key, value in recipe.items() for word in (f"--{key}", value)),
        )

        wanted = case.answers(host.root)
        if case.dtype == "f32":
            # AdamW hides a gradient's scale, so its norm is compared too.
            bounds = {
                "loss": [LOSS_TOLERANCE] * len(steps),
                "grad_norm": [NORM_TOLERANCE * norm for norm in wanted["grad_norm"]],
            }
        else:
            bounds = {"loss": wanted[f"{case.dtype}_mean_error"]}
        largest = 0.0
        for key, limits in bounds.items():
            for step, exact, bound in zip(steps, wanted[key], limits, strict=True):
                error = abs(step[key] - exact)
                if not error <= bound:
                    raise Failed(
                        f"the {key} of step {step['step']} is off by {error:.2g}, "
                        f"and the bound is {bound:.2g}"
                    )
                largest = max(largest, error / bound)
        return largest
