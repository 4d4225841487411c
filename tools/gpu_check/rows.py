"""Rows of tools/benchmarks/gpu.py, which times llmc beside PyTorch."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpu_check.host import Host, Word
from gpu_check.model import GOAL_CAPABILITY, Check, Outcome, Verdict

ARCHITECTURE = "sm_90"


def summarize(row: dict[str, Any]) -> str:
    values = " | ".join(f"{figure['value']:,.5g}" for figure in row["figures"].values())
    return f"{row['name']} {values} {row['unit']}"


@dataclass
class Rows(Check):
    """One command measures them all, so that their peers compile side by side."""

    benchmark_rows: Sequence[str]
    # By row, the least share of its limit, which PyTorch measures as well as llmc.
    pass_marks: Mapping[str, float] = field(default_factory=dict)
    is_timed = True

    def __post_init__(self) -> None:
        self.name = ", ".join(self.benchmark_rows)

    def run(self, host: Host) -> Outcome:
        host.require(ARCHITECTURE)
        host.require_real_size()
        host.require_packages("torch", "transformers", "peft")
        # A peer that hangs in its compile must leave time for the others.
        patience = int(host.seconds_left / 2)
        flags: list[Word] = ["--json", host.rows_file, "--patience", patience]
        flags += ["--rehearse"] if host.rehearsal else []
        # The benchmark gives up on each of its programs by itself.
        done = host.python(
            "tools/benchmarks/gpu.py", *self.benchmark_rows, *flags, patience=math.inf
        )

        recorded = json.loads(host.rows_file.read_text())["rows"] if host.rows_file.exists() else []
        rows = {row["name"]: row for row in recorded if row["name"] in self.benchmark_rows}
        if done.status != 0:
            missing = ", ".join(name for name in self.benchmark_rows if name not in rows)
            cause = f"not measured: {missing}; {done.cause}" if missing else done.cause
            return Outcome(Verdict.FAILED, str(done.failure(cause)), rows)
        misses = [
            f"{name} reaches {share:.1%} of its limit, and the pass mark is {mark:.0%}"
            for name, mark in self.pass_marks.items()
            if host.gpu.capability == GOAL_CAPABILITY
            and (share := rows[name]["limit"]["share"]) < mark
        ]
        summary = "; ".join([*misses, *(summarize(rows[name]) for name in self.benchmark_rows)])
        verdict = Verdict.BELOW_GOAL if misses else Verdict.PASSED
        return Outcome(verdict, f"{summary}\n{done.output}", rows)
