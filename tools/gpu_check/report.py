"""A run's results: a table for people, and JSON that is whole and current at every moment."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpu_check.model import Outcome, Verdict

FAULTS = (Verdict.FAILED, Verdict.BELOW_GOAL)


class Report:
    def __init__(self, path: Path | None, heading: Mapping[str, Any]) -> None:
        self.path = path
        self.heading = heading
        self.rows: list[dict[str, Any]] = []

    def begin(self, check: str) -> None:
        print(f"{check} ...", flush=True)
        self.save(under_way=check)

    def add(self, part: str, check: str, outcome: Outcome, seconds: float) -> None:
        self.rows.append(
            {
                "part": part,
                "check": check,
                "verdict": outcome.verdict.value,
                "seconds": round(seconds, 1),
                "summary": outcome.summary,
                "figures": outcome.figures,
            }
        )
        self.save(under_way=None)
        print(f"  {outcome.verdict.value}: {outcome.summary}", flush=True)

    def save(self, under_way: str | None) -> None:
        if not self.path:
            return
        whole = {**self.heading, "under_way": under_way, "checks": self.rows}
        partial = self.path.with_name(self.path.name + ".partial")
        partial.write_text(json.dumps(whole, indent=1) + "\n")
        partial.replace(self.path)

    def count(self, verdict: Verdict) -> int:
        return sum(row["verdict"] == verdict.value for row in self.rows)

    @property
    def is_clean(self) -> bool:
        return not any(map(self.count, FAULTS))

    def print_table(self, title: str, seconds: float) -> None:
        keys = ("part", "check", "verdict")
        widths = {key: max(len(row[key]) for row in self.rows) for key in keys}
        print(f"\n{title}")
        for row in self.rows:
            cells = "  ".join(row[key].ljust(widths[key]) for key in keys)
            print(f"  {cells}  {row['seconds']:4.0f} s  {row['summary'].splitlines()[0][:160]}")
        counts = [
            f"{self.count(each)} {each.value.lower()}" for each in Verdict if self.count(each)
        ]
        print(f"{', '.join(counts)}, in {seconds:.0f} s")
