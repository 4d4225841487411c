"""`llmc-run tune` at a real model's sizes, where every candidate must give the same results."""

from dataclasses import dataclass
from typing import Any

from gpu_check.host import Host
from gpu_check.model import USUAL_ARCHITECTURES, Artifact, Check, Config, Failed, Outcome, Verdict
from gpu_check.trials import trial


def gain(choice: dict[str, Any]) -> float:
    seconds = {each["value"]: float(each["seconds"]) for each in choice["candidates"]}
    return seconds[choice["usual"]] / seconds[choice["winner"]]


@dataclass
class Tuning(Check):
    name: str
    source: str | Config
    limits: str
    patience = 1 / 4
    is_timed = True

    def __post_init__(self) -> None:
        self.artifacts = [self.artifact(each) for each in USUAL_ARCHITECTURES]

    def artifact(self, architecture: str) -> Artifact:
        flags = f"--random-weights --dtype bf16 --tuning none {self.limits}"
        return Artifact("tune", self.source, architecture, tuple(flags.split()))

    def run(self, host: Host) -> Outcome:
        host.require_real_size()
        artifact = self.artifact(host.gpu.usual_architecture).path
        flags = ("-o", host.new_folder() / "tuning.json", "--milliseconds", "10")
        choices = trial(host, artifact, lambda host: host.llmc("tune", artifact, *flags))
        if not choices:
            raise Failed("the planners left no choice open")
        gains = [gain(choice) for choice in choices]
        changed = sum(each > 1 for each in gains)
        summary = f"{changed} of {len(gains)} choices change; the largest gain is {max(gains):.2f}x"
        return Outcome(Verdict.PASSED, summary, {"choices": choices})
