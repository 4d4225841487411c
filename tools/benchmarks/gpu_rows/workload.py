"""What a row of the GPU benchmark is, and what it has to work with."""

import json
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from frame import Row, run_json

PEERS = Path(__file__).resolve().parents[1] / "peers"


@dataclass(frozen=True)
class Artifact:
    name: str
    preset: str
    flags: tuple[str, ...]


class Peer:
    """A script of peers/ that follows peers/turns.py: it warms up, and then measures when asked."""

    def __init__(self, script: str, settings: Mapping[str, Any]) -> None:
        self.process = subprocess.Popen(
            [sys.executable, PEERS / script, json.dumps(settings)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.name = ""

    def wait_until_warm(self) -> None:
        self.name = self.read()["name"]

    def measure(self) -> dict[str, Any]:
        print(file=self.process.stdin, flush=True)
        return self.read()

    def read(self) -> dict[str, Any]:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line:
            raise subprocess.CalledProcessError(self.process.wait(), self.process.args)
        answer: dict[str, Any] = json.loads(line)
        return answer

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()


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
