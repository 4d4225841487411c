"""Sharded models on real NCCL ranks, which share the GPU if the host has only one."""

import copy
import shutil
from dataclasses import dataclass

from gpu_check.host import LLMC_RUN, Host
from gpu_check.model import CAPABILITIES, Check, Failed, Outcome, Skipped, Verdict
from gpu_check.parity import Case, Parity
from gpu_check.training import TrainingCase, TrainingParity


@dataclass
class RanksParity(Check):
    name: str
    serving: Case
    training: TrainingCase

    def __post_init__(self) -> None:
        checks = [check for each in CAPABILITIES for check in self.parts(each)]
        self.built_files = [LLMC_RUN]
        self.source_folders = [folder for check in checks for folder in check.source_folders]
        self.artifacts = [artifact for check in checks for artifact in check.artifacts]

    def parts(self, capability: int) -> list[Check]:
        return [
            Parity("serving", capability, [self.serving]),
            TrainingParity("training", capability, [self.training]),
        ]

    def run(self, host: Host) -> Outcome:
        if not shutil.which("mpirun"):
            raise Skipped("there is no mpirun")
        sharing = copy.copy(host)
        sharing.environment = host.environment | {"LLMC_SHARE_GPUS": "1"}
        parts = self.parts(host.best_capability())
        try:
            outcomes = host.in_parallel(lambda check: check.run(sharing), parts)
        except Failed as failure:
            if "several GPUs need NCCL" in str(failure):
                raise Skipped("there is no NCCL") from failure
            raise
        shares = {name: share for each in outcomes for name, share in each.figures.items()}
        summary = f"the largest error is {max(shares.values()):.0%} of its bound"
        return Outcome(Verdict.PASSED, f"serving and training; {summary}", shares)
