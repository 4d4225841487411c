"""Whole tiny models, held to the answers that transformers gave for test/fixtures."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from gpu_check.host import Host, Word
from gpu_check.model import CPU, Artifact, Check, Failed, Outcome
from gpu_check.trials import try_models

F32_TOLERANCE = 1e-4
# The fixtures' prompts end just before, at and just after these buckets' edges.
LIMITS = ("--max-batch", "4", "--max-seq-len", "72", "--bucket-size", "16")


def read_answers(host: Host, folder: str) -> dict[str, Any]:
    return dict(json.loads((host.root / folder / "expected.json").read_text()))


@dataclass(frozen=True)
class Case:
    fixture: str
    dtype: str = "f32"
    flags: tuple[str, ...] = ()
    module: str = ""  # For a model that is written by hand rather than imported.
    quantize: str = ""
    cache: str = ""

    @property
    def name(self) -> str:
        words = [self.fixture, self.dtype, *(flag.lstrip("-") for flag in self.flags)]
        return "-".join(words + [self.rounding] * bool(self.rounding))

    @property
    def rounding(self) -> str:
        return "-".join(filter(None, (self.quantize, self.cache and f"{self.cache}-cache")))

    @property
    def folder(self) -> str:
        return f"test/fixtures/{self.fixture}"

    @property
    def answers(self) -> str:
        """The folder of expected.json."""
        rounded = f"test/fixtures/quantized/{self.rounding}-{self.fixture}"
        return rounded if self.rounding else self.folder

    def artifact(self, architecture: str) -> Artifact:
        flags = ("--dtype", self.dtype, *LIMITS, *self.flags)
        flags += ("--quantize", self.quantize) if self.quantize else ()
        flags += ("--cache-dtype", self.cache) if self.cache else ()
        return Artifact(self.name, self.module or self.folder, architecture, flags)

    def expected(self, host: Host) -> dict[str, Any]:
        return read_answers(host, self.folder) | read_answers(host, self.answers)

    def arguments(self, host: Host, architecture: str, rows: Iterable[list[int]]) -> list[Word]:
        """For a command of llmc-run that takes `rows` as its requests."""
        requests = host.write_lines({"tokens": row} for row in rows)
        return [self.artifact(architecture).path, "--weights", self.folder, "--input", requests]

    def generation(self, host: Host, architecture: str, expected: dict[str, Any]) -> list[Word]:
        rows = expected["generate"]
        arguments = self.arguments(host, architecture, (row["prompt"] for row in rows))
        return ["run", *arguments, "--max-new-tokens", len(rows[0]["greedy"])]


def mean_bound(case: Case, expected: dict[str, Any]) -> float:
    return float(2 * expected[f"{case.dtype}_mean_error"])


def require_tokens(answers: Sequence[dict[str, Any]], expected: dict[str, Any], kind: str) -> None:
    got = [line["tokens"] for line in answers]
    wanted = [row[kind] for row in expected["generate"]]
    if got != wanted:
        raise Failed(f"{kind} tokens differ\ngot    {got}\nwanted {wanted}")


@dataclass
class Parity(Check):
    name: str
    architecture: str
    cases: Sequence[Case]

    def __post_init__(self) -> None:
        self.source_folders = [each for case in self.cases for each in (case.folder, case.answers)]
        self.artifacts = [case.artifact(self.architecture) for case in self.cases]

    def run(self, host: Host) -> Outcome:
        host.require(self.architecture)
        return try_models(host, self.models())

    def models(self) -> dict[str, Callable[[Host], float]]:
        return {case.name: partial(self.compare, case=case) for case in self.cases}

    def expected(self, host: Host, case: Case) -> dict[str, Any]:
        return case.expected(host)

    def compare(self, host: Host, case: Case) -> float:
        """Returns the error of the log-probabilities, as a share of what is allowed."""
        expected = self.expected(host, case)
        rows = expected["score"]
        arguments = case.arguments(host, self.architecture, (row["tokens"] for row in rows))
        errors = [
            abs(got - wanted)
            for answer, row in zip(host.llmc("score", *arguments), rows, strict=True)
            for got, wanted in zip(answer["logprobs"], row["logprobs"], strict=True)
        ]
        if not all(map(math.isfinite, errors)):
            raise Failed("a log-probability is not finite")
        if case.dtype == "f32":
            error, bound = max(errors), F32_TOLERANCE
        else:
            error, bound = sum(errors) / len(errors), mean_bound(case, expected)
        if error > bound:
            raise Failed(f"log-probabilities are off by {error:.2g}, and the bound is {bound:.2g}")

        command = case.generation(host, self.architecture, expected)
        self.judge_greedy(host, case, expected, host.llmc(*command))
        # The reference for a model that is written by hand has no beam search.
        if case.dtype == "f32" and not case.module:
            require_tokens(host.llmc(*command, "--num-beams", 3), expected, "beam")
        return float(error / bound)

    def judge_greedy(
        self, host: Host, case: Case, expected: dict[str, Any], answers: Sequence[dict[str, Any]]
    ) -> None:
        """Rounding may flip a near-tie, so in 16 bits a decoded answer may leave transformers'.

        Where it does, the score program, which `compare` checks, must see such a tie.
        """
        if case.dtype == "f32":
            require_tokens(answers, expected, "greedy")
            return
        forks = []
        for answer, row in zip(answers, expected["generate"], strict=True):
            for place, pair in enumerate(zip(answer["tokens"], row["greedy"], strict=True)):
                if pair[0] != pair[1]:
                    forks += [[*row["prompt"], *row["greedy"][:place], token] for token in pair]
                    break
        if not forks:
            return
        scores = host.llmc("score", *case.arguments(host, self.architecture, forks))
        last = [line["logprobs"][-1] for line in scores]
        gap = max(wanted - got for got, wanted in zip(last[::2], last[1::2], strict=True))
        # Two programs each round two tokens' scores, and one error can be well above the mean.
        if not gap <= 4 * mean_bound(case, expected):
            raise Failed(f"decode chose a token {gap:.2g} less likely than the reference's choice")


@dataclass
class CpuParity(Parity):
    """For rounding that only llmc does. The reference is its CPU target in f32."""

    def __post_init__(self) -> None:
        self.source_folders = [case.folder for case in self.cases]
        self.artifacts = [
            *(case.artifact(self.architecture) for case in self.cases),
            *(replace(case, dtype="f32").artifact(CPU) for case in self.cases),
        ]

    def expected(self, host: Host, case: Case) -> dict[str, Any]:
        exact, expected = replace(case, dtype="f32"), read_answers(host, case.folder)
        arguments = exact.arguments(host, CPU, (row["tokens"] for row in expected["score"]))
        for row, line in zip(expected["score"], host.llmc("score", *arguments), strict=True):
            row["logprobs"] = line["logprobs"]
        for answer, beams in (("greedy", 1), ("beam", 3)):
            lines = host.llmc(*exact.generation(host, CPU, expected), "--num-beams", beams)
            for row, line in zip(expected["generate"], lines, strict=True):
                row[answer] = line["tokens"]
        return expected
