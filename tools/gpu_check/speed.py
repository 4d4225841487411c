"""`llmc-run bench` on the shapes of real models, with random weights and no peer."""

from dataclasses import dataclass, replace
from typing import Any

from gpu_check.host import Host
from gpu_check.model import (
    GOAL_CAPABILITY,
    USUAL_ARCHITECTURES,
    Artifact,
    Check,
    Config,
    Outcome,
    Verdict,
)
from gpu_check.shapes import SMALL_LLAMA
from gpu_check.trials import trial

SAMPLING = "--temperature 0.8 --top-p 0.9"


def measure(host: Host, artifact: Artifact, flags: str = "") -> dict[str, Any]:
    return trial(host, artifact.name, lambda host: host.bench(artifact.path, *flags.split()))


@dataclass(frozen=True)
class Workload:
    preset: str
    batch: int
    prompt_length: int
    new_tokens: int
    max_batch: int = 64
    max_length: int = 8192
    sampling: str = "--temperature 0"
    config: Config | None = None  # In place of the preset's.

    def shrunk(self) -> "Workload":
        small = Workload("small", min(self.batch, 2), 8, 4, 2, 32, config=SMALL_LLAMA)
        return replace(small, sampling=self.sampling)

    def artifact(self, architecture: str) -> Artifact:
        flags = (
            "--random-weights --dtype bf16 --bucket-size 256 "
            f"--max-batch {self.max_batch} --max-seq-len {self.max_length}"
        )
        name = f"{self.preset}-{self.max_batch}x{self.max_length}"
        return Artifact(name, self.config or self.preset, architecture, tuple(flags.split()))

    def measure(self, host: Host) -> dict[str, Any]:
        flags = f"--batch {self.batch} --prompt-len {self.prompt_length}"
        flags += f" --new-tokens {self.new_tokens} {self.sampling}"
        return measure(host, self.artifact(host.gpu.usual_architecture), flags)


@dataclass
class Speed(Check):
    name: str
    workload: Workload
    goal: float | None = None  # Decode's share of the read bandwidth measured in the same run.
    patience = 1 / 4
    is_timed = True

    def __post_init__(self) -> None:
        self.artifacts = [self.workload.artifact(each) for each in USUAL_ARCHITECTURES]

    def run(self, host: Host) -> Outcome:
        figures = self.workload.measure(host)
        share = figures["decode_bandwidth"] / figures["read_bandwidth"]
        summary = (
            f"prefill {figures['prefill_tokens_per_s']:,.0f} tok/s, "
            f"decode {figures['decode_tokens_per_s']:,.0f} tok/s, "
            f"{share:.1%} of {figures['read_bandwidth'] / 1e9:,.0f} GB/s"
        )
        if self.goal is None or host.gpu.capability != GOAL_CAPABILITY:
            return Outcome(Verdict.PASSED, summary, figures)
        verdict = Verdict.PASSED if share >= self.goal else Verdict.BELOW_GOAL
        return Outcome(verdict, f"{summary}; the pass mark is {self.goal:.0%}", figures)


@dataclass
class StepTimeRatio(Check):
    """A decode step of `other` should take at most `goal` times one of `base`."""

    name: str
    base: Workload
    other: Workload
    goal: float
    patience = 1 / 4
    is_timed = True

    def __post_init__(self) -> None:
        self.artifacts = [
            workload.artifact(architecture)
            for workload in (self.base, self.other)
            for architecture in USUAL_ARCHITECTURES
        ]

    def run(self, host: Host) -> Outcome:
        base, other = (each.measure(host)["decode_step_ms"] for each in (self.base, self.other))
        verdict = Verdict.PASSED if other <= self.goal * base else Verdict.BELOW_GOAL
        summary = f"{other:.3f} ms against {base:.3f} ms; the goal is {self.goal} times at most"
        return Outcome(verdict, summary, {"base_ms": base, "other_ms": other})
