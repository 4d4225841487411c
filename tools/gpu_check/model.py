"""What a check is: the things that must be packed for it, and what it reports."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpu_check.host import Host

MANIFEST = "gpu-check.json"
# Those that `llmc compile` chooses by itself, oldest first.
USUAL_ARCHITECTURES = ("sm_80", "sm_90")
HOPPER = "sm_90a"
CPU = "x86-64-v3"
# The goals were set for the H100 and H200.
GOAL_CAPABILITY = 90
GOAL_MEMORY = 80 * 10**9

Config = Mapping[str, Any]  # A model's config.json.


class CannotCheck(Exception):
    """No check can be packed or run."""


class Failed(Exception):
    """Ends a check. The first line goes into the table, and the rest is printed above it."""


class CannotJudge(Failed):
    """The check itself is at fault, so running llmc again would tell nothing."""


class Skipped(Exception):
    """Ends a check that cannot run on this host, with the reason."""


class Verdict(Enum):
    PASSED = "passed"
    FAILED = "FAILED"
    BELOW_GOAL = "BELOW GOAL"
    SKIPPED = "skipped"
    REHEARSED = "rehearsed"


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    summary: str
    figures: Mapping[str, Any] = field(default_factory=dict)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def capability_of(architecture: str) -> int:
    return int(architecture.removeprefix("sm_").removesuffix("a"))


@dataclass(frozen=True)
class Artifact:
    """Compiled when packing, since the GPU's host has no compiler."""

    name: str
    source: str | Config  # The first is a preset, or a path from the root of the checkout.
    architecture: str
    flags: tuple[str, ...]

    @property
    def path(self) -> str:
        return f"artifacts/{self.name}-{self.architecture}.llmc"


class Check(ABC):
    name: str
    # Paths from the build folder and from the checkout. Each has the same path in the archive.
    built_files: Sequence[str] = ()
    source_folders: Sequence[str] = ()
    artifacts: Sequence[Artifact] = ()
    # Of tools/benchmarks/gpu.py, which compiles its own artifacts.
    benchmark_rows: Sequence[str] = ()
    # A program hangs once it has printed nothing for this share of its part's time limit.
    patience: float = 1 / 8
    # Whether its figures are times, which only a GPU at full size may report.
    is_timed: bool = False

    @abstractmethod
    def run(self, host: "Host") -> Outcome: ...


@dataclass(frozen=True)
class Part:
    """Checks that run within one time limit."""

    name: str
    checks: Sequence[Check]
    # On a GPU that the goals were set for, a check of such a part fails if it cannot run.
    is_required: bool = False
