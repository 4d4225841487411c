"""The train step: its losses on tiny models, and its speed beside PyTorch's."""

import json
import os
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpu_check.host import LLMC_RUN, Host, describe_failure
from gpu_check.model import (
    CAPABILITIES,
    Artifact,
    Check,
    Failed,
    Outcome,
    Skipped,
    Verdict,
    counted,
)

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

    def artifact(self, capability: int) -> Artifact:
        flags = f"--train {self.kind} --dtype {self.dtype} --max-batch 4 --max-seq-len 32".split()
        # An archive that was packed without this check has no adapter, and needs no flags.
        path = Path(__file__).parents[2] / self.adapter / "adapter_config.json"
        if self.kind == "lora" and path.exists():
            config = json.loads(path.read_text())
            targets = ",".join(config["target_modules"])
            flags += ["--lora-rank", str(config["r"]), "--lora-targets", targets]
        return Artifact(self.name, self.folder, capability, (*flags, *self.flags))


@dataclass
class TrainingParity(Check):
    name: str
    capability: int
    cases: Sequence[TrainingCase]

    def __post_init__(self) -> None:
        self.built_files = [LLMC_RUN]
        self.source_folders = [REFERENCE, *(case.folder for case in self.cases)]
        self.artifacts = [case.artifact(self.capability) for case in self.cases]

    def run(self, host: Host) -> Outcome:
        if host.gpu.capability < self.capability:
            raise Skipped(f"the GPU is sm_{host.gpu.capability}")
        shares = dict(host.in_parallel(lambda case: self.compare(host, case), self.cases))
        summary = f"the largest error is {max(shares.values()):.0%} of its bound"
        return Outcome(Verdict.PASSED, f"{counted(len(shares), 'model')}; {summary}", shares)

    def compare(self, host: Host, case: TrainingCase) -> tuple[str, float]:
        """Returns the case's name, and its largest error as a share of what is allowed."""
        reference = json.loads((host.root / REFERENCE / "expected.json").read_text())
        scratch = Path(tempfile.mkdtemp(dir=host.scratch))
        data = scratch / "rows.jsonl"
        data.write_text("".join(json.dumps({"tokens": row}) + "\n" for row in reference["rows"]))
        recipe = reference["recipe"] | {"lr": reference["rates"][case.kind]}
        if case.kind == "lora":
            recipe["adapter"] = case.adapter
        steps = host.llmc(
            *("train", case.artifact(self.capability).path, "--weights", case.folder),
            *("--data", data, "-o", scratch / "tuned", "--no-shuffle"),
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
                        f"{case.name}: the {key} of step {step['step']} is off by {error:.2g}, "
                        f"and the bound is {bound:.2g}"
                    )
                largest = max(largest, error / bound)
        return case.name, largest


@dataclass
class TrainingSpeed(Check):
    """GPT-2 124M in bf16 with f32 master weights. The goal is the speed of torch.compile."""

    name: str
    batch: int
    length: int
    time_share: float = 0.4  # Most of it goes into torch.compile.

    def __post_init__(self) -> None:
        self.built_files = [LLMC_RUN]
        self.artifacts = [self.artifact(capability) for capability in CAPABILITIES]

    def artifact(self, capability: int) -> Artifact:
        flags = "--random-weights --train full --dtype bf16"
        flags += f" --max-batch {self.batch} --max-seq-len {self.length}"
        return Artifact("gpt2-train", "gpt2", capability, tuple(flags.split()))

    def run(self, host: Host) -> Outcome:
        figures = host.bench(self.artifact(host.best_capability()).path)
        speed = figures["train_tokens_per_s"]
        summary = f"{speed:,.0f} tok/s, {figures['train_flops_per_s'] / 1e12:,.0f} TFLOP/s"
        try:
            baseline = self.measure_baseline(host)
        except Failed as failure:
            return Outcome(Verdict.SKIPPED, f"{summary}; no baseline: {failure}", figures)
        ratio = speed / baseline["train_tokens_per_s"]
        return Outcome(
            Verdict.PASSED if ratio >= 1 else Verdict.BELOW_GOAL,
            f"{summary}, {ratio:.2f} times torch.compile's speed; the goal is 1",
            figures | {"torch": baseline},
        )

    def measure_baseline(self, host: Host) -> dict[str, float]:
        script = host.root / "tools/gpu_check/torch_gpt2.py"
        # PyTorch brings its own CUDA libraries, which the Toolkit's must not hide.
        done = host.attempt(
            [sys.executable, "-P", script, "--batch", self.batch, "--length", self.length],
            {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")},
        )
        if done.returncode != 0:
            raise Failed(describe_failure(done))
        return dict(json.loads(done.stdout.splitlines()[-1]))
