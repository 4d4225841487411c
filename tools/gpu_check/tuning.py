"""`llmc-run tune` at a real model's sizes, where every candidate must give the same results."""

from dataclasses import dataclass
from typing import Any

from gpu_check.host import LLMC_RUN, Host
from gpu_check.model import CAPABILITIES, Artifact, Check, Failed, Outcome, Skipped, Verdict


def gain(choice: dict[str, Any]) -> float:
    seconds = {each["value"]: float(each["seconds"]) for each in choice["candidates"]}
    return seconds[choice["usual"]] / seconds[choice["winner"]]


@dataclass
class Tuning(Check):
    name: str
    preset: str

    def __post_init__(self) -> None:
        self.built_files = [LLMC_RUN]
        self.artifacts = [self.artifact(capability) for capability in CAPABILITIES]

    def artifact(self, capability: int) -> Artifact:
        flags = ("--random-weights", "--dtype", "bf16", "--max-batch", "64", "--tuning", "none")
        return Artifact(f"tune-{self.preset}", self.preset, capability, flags)

    def run(self, host: Host) -> Outcome:
        if host.gpu.is_standin:
            raise Skipped("the stand-in is too slow for a real model's sizes")
        artifact, winners = self.artifact(host.best_capability()), host.scratch / "tuning.json"
        choices = host.llmc("tune", artifact.path, "-o", winners, "--milliseconds", 10)
        if not choices:
            raise Failed("the planners left no choice open")
        gains = [gain(choice) for choice in choices]
        changed = sum(each > 1 for each in gains)
        summary = f"{changed} of {len(gains)} choices change; the largest gain is {max(gains):.2f}x"
        return Outcome(Verdict.PASSED, summary, {"choices": choices})
