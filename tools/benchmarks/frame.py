"""What the CPU and GPU benchmarks share: taking turns, the table, and the JSON of the results.

A results file is {"rows": [Row, ...]}. Each row carries its own hardware and limit, so that rows
can be measured again one at a time.
"""

import json
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

LLMC = "llmc"
LIMIT_UNITS = {"read": (1e9, "GB/s"), "matrix": (1e9, "GFLOP/s"), "floor": (1, "tokens/s")}


@dataclass(frozen=True)
class Sample:
    value: float  # In the row's unit.
    peak_bytes: int | None = None


@dataclass(frozen=True)
class Figure:
    """One contender's median, and the rounds that it is the median of."""

    value: float
    peak_bytes: int | None = None
    rounds: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Limit:
    kind: Literal["read", "matrix", "floor"]  # The last is for work that meets both in turn.
    rate: float  # Bytes, FLOPs or tokens a second, from limits measured in the same run.
    share: float  # What llmc reached of it.

    def __str__(self) -> str:
        scale, unit = LIMIT_UNITS[self.kind]
        return f"{self.share:.0%} of {format_value(self.rate / scale)} {unit}"


@dataclass(frozen=True)
class Row:
    name: str  # As the command line selects it.
    title: str  # Such as "SmolLM2-135M, decode at batch 1".
    hardware: str
    figures: dict[str, Figure]  # By contender: LLMC, and each peer with its version.
    unit: Literal["tokens/s", "s"] = "tokens/s"
    limit: Limit | None = None

    def lead_over(self, peer: str) -> float:
        """How many times as fast llmc is."""
        ratio = self.figures[LLMC].value / self.figures[peer].value
        return 1 / ratio if self.unit == "s" else ratio

    def fastest_peer(self) -> str | None:
        peers = [name for name in self.figures if not name.startswith(LLMC)]
        return min(peers, key=self.lead_over, default=None)


def run_json(command: Sequence[str | Path], **options: Any) -> dict[str, Any]:
    """The object on the last line that the command prints."""
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, **options)
    return json.loads(done.stdout.splitlines()[-1])


def take_turns(contenders: Mapping[str, Callable[[], Sample]], rounds: int) -> dict[str, Figure]:
    """Interleaves the contenders, so that a machine whose speed drifts treats them alike."""
    samples: dict[str, list[Sample]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            time.sleep(0.03)  # llama.cpp's OpenMP threads spin for about 9 ms after its turn.
            samples[name].append(measure())
    return {name: summarize(each) for name, each in samples.items()}


def summarize(samples: Sequence[Sample]) -> Figure:
    values = [float(f"{sample.value:.5g}") for sample in samples]
    peaks = [sample.peak_bytes for sample in samples if sample.peak_bytes is not None]
    return Figure(statistics.median(values), max(peaks, default=None), values)


def format_value(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def format_row(row: Row) -> str:
    lines = [f"{row.name}: {row.title}"]
    for name, figure in row.figures.items():
        memory = f"{figure.peak_bytes / 2**20:,.0f} MiB" if figure.peak_bytes else ""
        if name != LLMC:
            remark = f"llmc is {row.lead_over(name):.2f} times as fast"
        else:
            remark = str(row.limit or "")
        value = format_value(figure.value)
        lines.append(f"  {name:<34}{value:>9} {row.unit:<9}{memory:>11}  {remark}".rstrip())
    return "\n".join(lines)


def read_rows(path: Path) -> list[Row]:
    rows = []
    for entry in json.loads(path.read_text(encoding="utf-8"))["rows"]:
        figures = {name: Figure(**figure) for name, figure in entry["figures"].items()}
        limit = Limit(**entry["limit"]) if entry["limit"] else None
        rows.append(Row(**entry | {"figures": figures, "limit": limit}))
    return rows


def record_rows(path: Path, rows: Iterable[Row]) -> None:
    """Replaces the file's rows of the same names, and keeps its others."""
    earlier = read_rows(path) if path.exists() else []
    by_name = {row.name: row for row in (*earlier, *rows)}
    lines = ",\n".join(json.dumps(asdict(row)) for row in by_name.values())
    # A benchmark may be killed at any moment.
    partial = path.with_name(path.name + ".partial")
    partial.write_text(f'{{"rows": [\n{lines}\n]}}\n', encoding="utf-8")
    partial.replace(path)
