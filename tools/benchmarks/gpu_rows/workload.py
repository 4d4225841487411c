"""What a row of the GPU benchmark is, and what it has to work with."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from frame import Row, run_json
from processes import Peer


@dataclass(frozen=True)
class Artifact:
    name: str
    preset: str
    flags: tuple[str, ...]


@dataclass(frozen=True)
class Bench:
    llmc_run: Path
    artifacts: Mapping[Artifact, Path]
    rounds: int
    with_peers: bool
    hardware: str
    read_rate: float  # Bytes a second.
    matrix_rate: float  # FLOPs a second, in bf16.

    def llmc(self, command: str, artifact: Artifact, *words: object) -> dict[str, Any]:
        path = self.artifacts[artifact]
        return run_json([self.llmc_run, command, path, *map(str, words), "--json"])


class Workload(ABC):
    name: str
    artifacts: Sequence[Artifact]

    def start_peer(self) -> Peer | None:
        """Peers start together, since compiling takes them longer than being measured."""
        return None

    @abstractmethod
    def measure(self, bench: Bench, peer: Peer | None) -> Row:
        """`peer` is warm. Without one, the row has llmc's figure alone."""
