"""What a row of the GPU benchmark is, and what it has to work with."""

import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from frame import LLMC, Figure, Row, Sample, run_json, summarize
from processes import Peer

Report = dict[str, Any]  # Of `llmc bench --json`.
Contenders = Mapping[str, Callable[[], Sample]]


@dataclass(frozen=True)
class Artifact:
    name: str
    preset: str
    flags: tuple[str, ...]
    config: str = ""  # The text of a config.json, in place of the preset.


@dataclass(frozen=True)
class Bench:
    """For one row."""

    llmc_run: Path
    artifacts: Mapping[str, Path]  # By contender. LLMC's comes first.
    rounds: int
    with_peers: bool
    device: str  # PyTorch's.
    patience: float | None  # Seconds, for each measurement.
    hardware: str
    read_rate: float  # Bytes a second.
    matrix_rate: float  # FLOPs a second, in bf16.
    dropped: list[str] = field(default_factory=list)  # Each contender that failed, and why.

    def take_turns(self, contenders: Contenders) -> dict[str, Figure]:
        """Goes on without a contender that fails, unless it is LLMC, on which the row rests."""
        samples: dict[str, list[Sample]] = {name: [] for name in contenders}
        for _ in range(self.rounds):
            for name in list(samples):
                try:
                    samples[name].append(contenders[name]())
                except subprocess.SubprocessError as error:
                    if name == LLMC:
                        raise
                    self.dropped.append(f"{name}: {error}")
                    del samples[name]
        return {name: summarize(each) for name, each in samples.items()}

    def race(
        self, words: Sequence[object], rate: str, peer: Peer | None
    ) -> tuple[dict[str, Figure], list[Report]]:
        """`llmc bench` against the peer. Returns LLMC's report of each round too."""
        reports: dict[str, list[Report]] = {name: [] for name in self.artifacts}

        def sample_llmc(name: str) -> Sample:
            command = [self.llmc_run, "bench", self.artifacts[name], *words, "--json"]
            report = run_json(list(map(str, command)), timeout=self.patience)
            reports[name].append(report)
            return Sample(report[rate], report.get("device_bytes"))

        def sample_peer(peer: Peer) -> Sample:
            figures = peer.measure()
            return Sample(figures["tokens_per_s"], figures.get("device_bytes"))

        contenders = {name: partial(sample_llmc, name) for name in self.artifacts}
        if peer:
            contenders[peer.name] = partial(sample_peer, peer)
        return self.take_turns(contenders), reports[LLMC]


class Workload(ABC):
    name: str
    # Whether sm_90a has kernels of its own for most of the work.
    compares_hopper: bool = False
    usual_rounds: int = 3

    @abstractmethod
    def artifact(self) -> Artifact: ...

    @abstractmethod
    def shrunk(self) -> "Workload":
        """The same work, small enough to rehearse without a GPU."""

    def peer(self) -> tuple[str, dict[str, Any]] | None:
        """Its script and settings."""
        return None

    @abstractmethod
    def measure(self, bench: Bench, peer: Peer | None) -> Row:
        """`peer` is warm. Without one, the row has llmc's figure alone."""
