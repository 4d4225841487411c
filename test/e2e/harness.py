"""Drives llmc through its command line, and holds it to the answers in test/fixtures.

To run one file or test, from this folder: python3 -m unittest -v test_parity.py -k gemma2
LLMC_BIN names the folder of the binaries, if it is not build/bin.
"""

import json
import os
import shutil
import subprocess
import tempfile
import unittest
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("LLMC_BIN", ROOT / "build/bin")).resolve()
EXAMPLE = ROOT / "models/examples/parallel-block.mlir"
TOLERANCE = 1e-4
NEW_TOKENS = 24
# The fixtures' prompts end just before, at and just after these buckets' edges.
LIMITS = {"--max-batch": 4, "--max-seq-len": 72, "--bucket-size": 16}

Json = dict[str, Any]
Word = str | int | float | Path


def cmake_setting(name: str) -> str:
    """From the cache of the build that the binaries are in."""
    lines = (BIN.parent / "CMakeCache.txt").read_text().splitlines()
    return next(line.partition("=")[2] for line in lines if line.startswith(name + ":"))


@dataclass(frozen=True)
class Fixture:
    name: str

    @property
    def folder(self) -> Path:
        return ROOT / "test/fixtures" / self.name

    @cached_property
    def expected(self) -> Json:
        return dict(json.loads((self.folder / "expected.json").read_text()))


# Those that llmc can import.
FIXTURES = [Fixture(path.parent.name) for path in sorted(ROOT.glob("test/fixtures/*/config.json"))]


class LlmcTest(unittest.TestCase):
    """Each test has a scratch folder, with a space and an accent in its name, to work in."""

    def setUp(self) -> None:
        self.scratch = Path(
            self.enterContext(tempfile.TemporaryDirectory(prefix="llmc é "))
        ).resolve()
        self.environment = os.environ | {"HF_HUB_OFFLINE": "1"}

    def attempt(
        self, *words: Word, program: str = "llmc", cwd: Path | None = None, stdin: str = ""
    ) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [BIN / program, *map(str, words)],
            cwd=cwd or self.scratch,
            env=self.environment,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=600,
            check=False,
        )

    def llmc(self, *words: Word, **how: Any) -> str:
        """Requires success, and returns the standard output."""
        done = self.attempt(*words, **how)
        self.assertEqual(done.returncode, 0, f"{done.args}\n{done.stderr}")
        return done.stdout

    def lines(self, *words: Word, **how: Any) -> list[Json]:
        return [json.loads(line) for line in self.llmc(*words, "--json", **how).splitlines()]

    def assert_refused(self, causes: Iterable[str], *words: Word, **how: Any) -> None:
        """Requires an orderly failure in which one line names every cause."""
        done = self.attempt(*words, **how)
        self.assertIn(done.returncode, range(1, 126), f"{done.args}\n{done.stderr}")
        causes = list(causes)
        named = any(all(cause in line for cause in causes) for line in done.stderr.splitlines())
        self.assertTrue(named, f"no line names {causes}:\n{done.stderr}")

    def copy(self, fixture: Fixture, name: str = "checkpoint") -> Path:
        return Path(shutil.copytree(fixture.folder, self.scratch / name))

    def edit_json(self, path: Path, **changes: Any) -> None:
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    def requests(self, rows: Iterable[Sequence[int] | Mapping[str, Any]]) -> Path:
        """Writes JSON Lines. A row is a list of tokens or a whole request."""
        path = self.scratch / "requests.jsonl"
        whole = (row if isinstance(row, Mapping) else {"tokens": row} for row in rows)
        path.write_text("".join(json.dumps(request) + "\n" for request in whole))
        return path

    def compile(
        self,
        source: Fixture | Word,
        *flags: Word,
        dtype: str = "f32",
        target: str = "cpu",
        name: str = "model.llmc",
    ) -> Path:
        """Uses LIMITS, except those that `flags` has."""
        artifact = self.scratch / name
        limits = [word for pair in LIMITS.items() if pair[0] not in flags for word in pair]
        path = source.folder if isinstance(source, Fixture) else source
        self.llmc(
            "compile", path, "-o", artifact, "--target", target, "--dtype", dtype, *limits, *flags
        )
        return artifact

    def inspect(self, artifact: Path) -> Json:
        return dict(json.loads(self.llmc("inspect", artifact, "--json")))

    def score_errors(
        self, artifact: Path, fixture: Fixture, *flags: Word, **how: Any
    ) -> list[float]:
        rows = fixture.expected["score"]
        path = self.requests(row["tokens"] for row in rows)
        answers = self.lines("score", artifact, "--input", path, *flags, **how)
        return [
            abs(got - wanted)
            for answer, row in zip(answers, rows, strict=True)
            for got, wanted in zip(answer["logprobs"], row["logprobs"], strict=True)
        ]

    def assert_scores(self, artifact: Path, fixture: Fixture, *flags: Word, **how: Any) -> None:
        self.assertLessEqual(max(self.score_errors(artifact, fixture, *flags, **how)), TOLERANCE)

    def assert_rounded_scores(self, artifact: Path, fixture: Fixture, dtype: str) -> None:
        """In 16 bits, allows twice the mean error that the reference has in that type."""
        errors = self.score_errors(artifact, fixture)
        self.assertLessEqual(sum(errors) / len(errors), 2 * fixture.expected[f"{dtype}_mean_error"])

    def assert_tokens(
        self,
        artifact: Path,
        fixture: Fixture,
        *flags: Word,
        answer: str = "greedy",
        section: str = "generate",
    ) -> None:
        rows = fixture.expected[section]
        path = self.requests(row["prompt"] for row in rows)
        got = self.lines("run", artifact, "--input", path, "--max-new-tokens", NEW_TOKENS, *flags)
        self.assertEqual([line["tokens"] for line in got], [row[answer] for row in rows])


Tests = TypeVar("Tests", bound=LlmcTest)


def for_each(fixtures: Iterable[Fixture]) -> Callable[[type[Tests]], type[Tests]]:
    """Turns each method check_NAME(self, fixture) of a class into tests test_NAME_FIXTURE."""

    def bind(check: Callable[[Tests, Fixture], None], fixture: Fixture) -> Callable[[Tests], None]:
        return lambda self: check(self, fixture)

    def expand(tests: type[Tests]) -> type[Tests]:
        checks = {key: value for key, value in vars(tests).items() if key.startswith("check_")}
        for fixture in fixtures:
            for key, check in checks.items():
                ending = fixture.folder.name.replace("-", "_")
                setattr(tests, f"test_{key.removeprefix('check_')}_{ending}", bind(check, fixture))
        return tests

    return expand
