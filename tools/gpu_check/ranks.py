"""Sharded models on real NCCL ranks, which share the GPU if the host has only one."""

import shutil
from dataclasses import dataclass

from gpu_check.host import Host
from gpu_check.model import USUAL_ARCHITECTURES, Check, Outcome, Skipped
from gpu_check.parity import Case, Parity
from gpu_check.training import TrainingCase, TrainingParity
from gpu_check.trials import try_models


@dataclass
class RanksParity(Check):
    name: str
    serving: Case
    training: TrainingCase

    def __post_init__(self) -> None:
        checks = [check for each in USUAL_ARCHITECTURES for check in self.checks(each)]
        self.source_folders = [folder for check in checks for folder in check.source_folders]
        self.artifacts = [artifact for check in checks for artifact in check.artifacts]

    def checks(self, architecture: str) -> tuple[Parity, TrainingParity]:
        return (
            Parity("serving", architecture, [self.serving]),
            TrainingParity("training", architecture, [self.training]),
        )

    def run(self, host: Host) -> Outcome:
        if not shutil.which("mpirun"):
            raise Skipped("there is no mpirun")
        serving, training = self.checks(host.gpu.usual_architecture)
        sharing = host.setting(LLMC_SHARE_GPUS="1")
        outcome = try_models(sharing, serving.models() | training.models())
        if "several GPUs need NCCL" in outcome.summary:
            raise Skipped("there is no NCCL")
        return outcome
