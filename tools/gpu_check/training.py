"""Seven train steps of tiny models, held to the losses that PyTorch gave for test/fixtures."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gpu_check.host import Host
from gpu_check.model import Artifact, Check, Failed, Outcome
from gpu_check.trials import try_models

REFERENCE = "test/fixtures/training"
LOSS_TOLERANCE = 2e-4
NORM_TOLERANCE = 1e-3  # Relative.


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

    def artifact(self, architecture: str) -> Artifact:
        flags = f"--train {self.kind} --dtype {self.dtype} --max-batch 4 --max-seq-len 32".split()
        # An archive that was packed without this check has no adapter, and needs no flags.
        path = Path(__file__).parents[2] / self.adapter / "adapter_config.json"
        if self.kind == "lora" and path.exists():
            config = json.loads(path.read_text())
            targets = ",".join(config["target_modules"])
            flags += ["--lora-rank", str(config["r"]), "--lora-targets", targets]
        return Artifact(self.name, self.folder, architecture, (*flags, *self.flags))


@dataclass
class TrainingParity(Check):
    name: str
    architecture: str
    cases: Sequence[TrainingCase]

    def __post_init__(self) -> None:
        self.source_folders = [REFERENCE, *(case.folder for case in self.cases)]
        self.artifacts = [case.artifact(self.architecture) for case in self.cases]

    def run(self, host: Host) -> Outcome:
        host.require(self.architecture)
        return try_models(host, self.models())

    def models(self) -> dict[str, Callable[[Host], float]]:
        return {case.name: partial(self.compare, case=case) for case in self.cases}

    def compare(self, host: Host, case: TrainingCase) -> float:
        """Returns the largest error, as a share of what is allowed."""
        reference = json.loads((host.root / REFERENCE / "expected.json").read_text())
        data = host.write_lines({"tokens": row} for row in reference["rows"])
        recipe = reference["recipe"] | {"lr": reference["rates"][case.kind]}
        if case.kind == "lora":
            recipe["adapter"] = case.adapter
        steps = host.llmc(
            *("train", case.artifact(self.architecture).path, "--weights", case.folder),
            *("--data", data, "-o", host.new_folder(), "--no-shuffle"),
            *(word for key, value in recipe.items() for word in (f"--{key}", value)),
        )

        wanted = reference[f"{case.kind} {case.fixture}"]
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
