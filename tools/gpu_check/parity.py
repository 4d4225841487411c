"""Whole tiny models, held to the answers that transformers gave for test/fixtures."""

import json
import math
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpu_check.host import LLMC_RUN, Host, Word
from gpu_check.model import Artifact, Check, Failed, Outcome, Skipped, Verdict, counted

F32_TOLERANCE = 1e-4
# The fixtures' prompts end just before, at and just after these buckets' edges.
LIMITS = ("--max-batch", "4", "--max-seq-len", "72", "--bucket-size", "16")


@dataclass(frozen=True)
class Case:
    fixture: str
    dtype: str = "f32"
    flags: tuple[str, ...] = ()
    module: str = ""  # For a model that is written by hand rather than imported.
    quantize: str = ""

    @property
    def name(self) -> str:
        words = [self.fixture, self.dtype, *(flag.lstrip("-") for flag in self.flags)]
        return "-".join(words + [self.quantize] * bool(self.quantize))

    @property
    def folder(self) -> str:
        return f"test/fixtures/{self.fixture}"

    @property
    def answers(self) -> str:
        """The folder of expected.json."""
        rounded = f"test/fixtures/quantized/{self.quantize}-{self.fixture}"
        return rounded if self.quantize else self.folder

    def artifact(self, capability: int) -> Artifact:
        flags = ("--dtype", self.dtype, *LIMITS, *self.flags)
        flags += ("--quantize", self.quantize) if self.quantize else ()
        return Artifact(self.name, self.module or self.folder, capability, flags)

    def expected(self, host: Host) -> dict[str, Any]:
        return dict(json.loads((host.root / self.answers / "expected.json").read_text()))

    def arguments(self, host: Host, capability: int, rows: Iterable[list[int]]) -> list[Word]:
        """For a command of llmc-run that takes `rows` as its requests."""
        requests = Path(tempfile.mkdtemp(dir=host.scratch)) / "requests.jsonl"
        requests.write_text("".join(json.dumps({"tokens": row}) + "\n" for row in rows))
        return [self.artifact(capability).path, "--weights", self.folder, "--input", requests]

    def generation(self, host: Host, capability: int) -> list[Word]:
        rows = self.expected(host)["generate"]
        arguments = self.arguments(host, capability, (row["prompt"] for row in rows))
        return ["run", *arguments, "--max-new-tokens", len(rows[0]["greedy"])]


@dataclass
class Parity(Check):
    name: str
    capability: int
    cases: Sequence[Case]

    def __post_init__(self) -> None:
        self.built_files = [LLMC_RUN]
        self.source_folders = [each for case in self.cases for each in (case.folder, case.answers)]
        self.artifacts = [case.artifact(self.capability) for case in self.cases]

    def run(self, host: Host) -> Outcome:
        # Code for an older GPU does run, since the driver compiles its PTX.
        if host.gpu.capability < self.capability:
            raise Skipped(f"the GPU is sm_{host.gpu.capability}")

        def check(case: Case) -> tuple[str, float]:
            try:
                return case.name, self.compare(host, case)
            except Failed as failure:
                raise Failed(f"{case.name}: {failure}") from failure

        shares = dict(host.in_parallel(check, self.cases))
        summary = f"the largest error is {max(shares.values()):.0%} of its bound"
        return Outcome(Verdict.PASSED, f"{counted(len(shares), 'model')}; {summary}", shares)

    def compare(self, host: Host, case: Case) -> float:
        """Returns the error of the log-probabilities, as a share of what is allowed."""
        expected = case.expected(host)
        rows = expected["score"]
        arguments = case.arguments(host, self.capability, (row["tokens"] for row in rows))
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
            error, bound = sum(errors) / len(errors), 2 * expected[f"{case.dtype}_mean_error"]
        if error > bound:
            raise Failed(f"log-probabilities are off by {error:.2g}, and the bound is {bound:.2g}")

        if case.dtype == "f32":
            self.compare_tokens(host, case, "greedy")
            if not case.module:  # The reference for such a model has no beam search.
                self.compare_tokens(host, case, "beam", "--num-beams", 3)
        else:
            self.compare_decode_with_score(host, case, bound)
        return float(error / bound)

    def compare_tokens(self, host: Host, case: Case, answer: str, *flags: Word) -> None:
        got = [
            line["tokens"] for line in host.llmc(*case.generation(host, self.capability), *flags)
        ]
        wanted = [row[answer] for row in case.expected(host)["generate"]]
        if got != wanted:
            raise Failed(f"{answer} tokens differ\ngot    {got}\nwanted {wanted}")

    def compare_decode_with_score(self, host: Host, case: Case, mean_bound: float) -> None:
        """Rounding may flip a near-tie, so in 16 bits a decoded answer may leave transformers'.

        Where it does, the score program, which has just been checked, must see such a tie.
        """
        answers = host.llmc(*case.generation(host, self.capability))
        forks = []
        for answer, row in zip(answers, case.expected(host)["generate"], strict=True):
            for place, pair in enumerate(zip(answer["tokens"], row["greedy"], strict=True)):
                if pair[0] != pair[1]:
                    forks += [[*row["prompt"], *row["greedy"][:place], token] for token in pair]
                    break
        if not forks:
            return
        scores = host.llmc("score", *case.arguments(host, self.capability, forks))
        last = [line["logprobs"][-1] for line in scores]
        gap = max(wanted - got for got, wanted in zip(last[::2], last[1::2], strict=True))
        # Two programs each round two tokens' scores, and one error can be well above the mean.
        if not gap <= 4 * mean_bound:
            raise Failed(f"decode chose a token {gap:.2g} less likely than transformers' choice")
