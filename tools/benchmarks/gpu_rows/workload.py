"""What a row of the GPU benchmark is, and what it has to work with."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from frame import LLMC, Figure, Row, Sample, summarize
from processes import FAILURES, Peer, read_report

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

    def take_turns(self, contenders: Contenders) -> Iterator[dict[str, Figure]]:
        """Yields the figures so far after each sample.

        Goes on without a contender that fails, unless it is LLMC, on which the row rests.
        """
        samples: dict[str, list[Sample]] = {name: [] for name in contenders}
        running = list(contenders)
        for _ in range(self.rounds):
            for name in list(running):
                try:
                    samples[name].append(contenders[name]())
                except FAILURES as error:
                    if name == LLMC:
                        raise
                    self.dropped.append(f"{name}: {error}")
                    running.remove(name)
                else:
                    yield {name: summarize(each) for name, each in samples.items() if each}

    def fastest_read(self, reports: Sequence[Report]) -> float:
        """A probe that is slow, or that failed, must not flatter llmc."""
        return max([self.read_rate, *(report["read_bandwidth"] or 0 for report in reports)])

    def race(
        self, words: Sequence[object], rate: str, peer: Peer | None
    ) -> Iterator[tuple[dict[str, Figure], list[Report]]]:
        """`llmc bench` against the peer. Yields LLMC's report of each round so far too."""
        reports: dict[str, list[Report]] = {name: [] for name in self.artifacts}

        def sample_llmc(name: str) -> Sample:
            command = [self.llmc_run, "bench", self.artifacts[name], *words, "--json"]
            report = read_report(list(map(str, command)), self.patience)
            reports[name].append(report)
            return Sample(float(report[rate]), report.get("device_bytes"))

        def sample_peer(peer: Peer) -> Sample:
            figures = peer.measure(self.patience)
            return Sample(float(figures["tokens_per_s"]), figures.get("device_bytes"))

        contenders = {name: partial(sample_llmc, name) for name in self.artifacts}
        if peer:
            contenders[peer.name] = partial(sample_peer, peer)
        return ((figures, reports[LLMC]) for figures in self.take_turns(contenders))


class Workload(ABC):
    name: str
    # Whether sm_90a has kernels of its own for most of the work.
    compares_hopper: bool = False
    usual_rounds: int = 3
    patience: float = 60  # Seconds for one measurement on a GPU.

    @abstractmethod
    def artifact(self) -> Artifact: ...

    @abstractmethod
    def shrunk(self) -> "Workload":
        """The same work, small enough to rehearse without a GPU."""

    def peer(self) -> tuple[str, dict[str, Any]] | None:
        """Its script and settings."""
        return None

    @abstractmethod
    def measure(self, bench: Bench, peer: Peer | None) -> Iterator[Row]:
        """Yields the row anew after each sample. `peer` is warm, if there is one."""
