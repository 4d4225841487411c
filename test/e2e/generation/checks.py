"""Checks of generation that the tests of both targets share."""

import json
import random
import subprocess
from collections import Counter
from pathlib import Path

from harness import BIN, LIMITS, NEW_TOKENS, TOLERANCE, Fixture, Json, LlmcTest, Word

LLAMA = Fixture("llama")
EXPECTED: Json = json.loads((Path(__file__).parent / "expected.json").read_text())
MAX_LENGTH = LIMITS["--max-seq-len"]
PAGE = 16
# Between them they have state of every kind.
STATEFUL = [Fixture(name) for name in ("llama", "mistral", "gemma2", "lfm2", "qwen3.5", "gemma4")]


def lengths_around(*steps: int) -> list[int]:
    """On and beside every multiple of each step, and the shortest and longest prompts."""
    edges = {edge for step in steps for edge in range(0, MAX_LENGTH, step)} | {MAX_LENGTH - 1}
    return sorted({edge + by for edge in edges for by in (-1, 0, 1)} & {*range(1, MAX_LENGTH)})


def mixed_requests(lengths: list[int], new_tokens: int, seed: int) -> list[Json]:
    """Prompts of these lengths in a seeded order, under every mode of generation."""
    dice = random.Random(seed)
    modes: list[Json] = [
        {},
        {"repetition_penalty": 1.5},
        {"temperature": 0.9, "top_k": 0, "seed": 1},
        {"temperature": 1.2, "top_k": 20, "top_p": 0.9, "repetition_penalty": 1.3, "seed": 2},
        {"num_beams": 2},
        {"num_beams": 2, "temperature": 1.0, "seed": 3},
    ]
    requests = []
    for place, length in enumerate(dice.sample(lengths, len(lengths))):
        mode = modes[place % len(modes)]
        # Two beams of the longest requests would not fit the least cache.
        if "num_beams" in mode and length > 2 * PAGE:
            mode = modes[place % 4]
        request = {"tokens": [dice.randrange(101) for _ in range(length)], **mode}
        request["max_new_tokens"] = (
            min(new_tokens, 3 * PAGE - length) if "num_beams" in mode else new_tokens
        )
        requests.append(request | ({"eos_token_id": [7, 50, 93]} if place % 5 == 0 else {}))
    return requests


class GenerationTest(LlmcTest):
    def answers(self, artifact: Path, requests: list[Json], *flags: Word) -> list[list[int]]:
        lines = self.lines("run", artifact, "--input", self.requests(requests), *flags)
        return [line["tokens"] for line in lines]

    def assert_searches(self, artifact: Path) -> None:
        cases = EXPECTED["searches"]
        answers = self.answers(artifact, [case["request"] for case in cases])
        for case, answer in zip(cases, answers, strict=True):
            self.assertEqual(answer, case["tokens"], case["request"])

    def assert_drawn_alike(self, artifact: Path, case: Json, draws: int) -> None:
        """A two-sample chi-square test against transformers' draws, with rare answers pooled."""
        answers = self.answers(artifact, [case["request"]] * draws, "--seed", 11)
        ours = Counter(" ".join(map(str, row)) for row in answers)
        theirs: Counter[str] = Counter(case["counts"])
        if min(theirs.values()) >= 20:
            self.assertLessEqual(ours.keys(), theirs.keys(), "a draw that the filters forbid")
        ratio = draws / theirs.total()
        bins = [(ours[key], count) for key, count in theirs.items() if count * ratio >= 5]
        rest = (draws - sum(a for a, _ in bins), theirs.total() - sum(b for _, b in bins))
        bins += [rest] if any(rest) else []
        chi_square = sum((a - ratio * b) ** 2 / (ratio * (a + b)) for a, b in bins)
        # Wilson and Hilferty's approximation of the point that 1 fair run in 30,000 passes.
        freedom = len(bins) - 1
        limit = freedom * (1 - 2 / (9 * freedom) + 4 * (2 / (9 * freedom)) ** 0.5) ** 3
        self.assertLess(chi_square, limit, case["request"])

    def assert_same_but_for_ties(
        self, artifact: Path, requests: list[Json], expected: list[list[int]], *flags: Word
    ) -> None:
        """Where answers part, the two tokens must score the same to within rounding."""
        answers = self.answers(artifact, requests, *flags)
        for request, got, wanted in zip(requests, answers, expected, strict=True):
            if got == wanted:
                continue
            forks = [
                at for at, pair in enumerate(zip(got, wanted, strict=False)) if len({*pair}) > 1
            ]
            self.assertTrue(forks, f"{flags} {request}: {got}, expected {wanted}")
            path = self.requests(request["tokens"] + row[: forks[0] + 1] for row in (got, wanted))
            first, second = (
                x["logprobs"][-1] for x in self.lines("score", artifact, "--input", path)
            )
            self.assertLess(
                abs(first - second), TOLERANCE, f"{flags} {request}: {got}, expected {wanted}"
            )

    def assert_independent(
        self, requests: list[Json], bucket_sizes: tuple[int, ...], *flags: Word, target: str
    ) -> None:
        """Holds each bucket size, with and without eviction, to requests run alone on the CPU."""
        lone = self.compile(LLAMA, "--max-batch", 2, "--bucket-size", 0, name="lone.llmc")
        alone = self.answers_in_turn(lone, requests)
        for size in bucket_sizes:
            artifact = self.compile(
                LLAMA, "--bucket-size", size, "--max-batch", 6, *flags, target=target
            )
            for pages in (30, 6):  # Room for a full batch, and for little more than one request.
                self.assert_same_but_for_ties(
                    artifact, requests, alone, "--cache-tokens", pages * PAGE
                )

    def answers_in_turn(self, artifact: Path, requests: list[Json]) -> list[list[int]]:
        """Sends each request only once the one before is answered, so it has no neighbours."""
        answers = []
        with self.start("run", artifact, "--input", "-", "--json") as process:
            assert process.stdin and process.stdout
            for request in requests:
                print(json.dumps(request), file=process.stdin, flush=True)
                answers.append(json.loads(process.stdout.readline())["tokens"])
        self.assertEqual(process.returncode, 0)
        return answers

    def start(self, *words: Word) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [BIN / "llmc-run", *map(str, words)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=self.environment,
            encoding="utf-8",
        )

    def assert_reuses_prefixes(self, fixture: Fixture, *flags: Word, target: str) -> None:
        """With one batch slot, each request starts when the one before has left its pages."""
        artifact = self.compile(fixture, "--max-batch", 1, *flags, target=target)
        row = fixture.expected["generate"][-1]
        prompt, greedy = row["prompt"], row["greedy"]
        self.assertEqual(len(prompt), 40)
        requests: list[Json] = [
            {"tokens": prompt, "max_new_tokens": 12},
            {"tokens": prompt + greedy[:12], "max_new_tokens": NEW_TOKENS - 12},
            {"tokens": prompt, "max_new_tokens": NEW_TOKENS},
            {"tokens": prompt, "max_new_tokens": 3, "reuse_prefix": False},
        ]
        run = ("run", artifact, "--input", self.requests(requests), "--cache-tokens", 16 * PAGE)
        for reuse, cached in ((), [0, 48, 32, 0]), (("--no-prefix-reuse",), [0] * 4):
            answers = self.lines(*run, *reuse)
            wanted = [greedy[:12], greedy[12:], greedy, greedy[:3]]
            self.assertEqual([answer["tokens"] for answer in answers], wanted)
            self.assertEqual([answer["cached_tokens"] for answer in answers], cached)

    def assert_logprobs_are_scores(self, artifact: Word) -> None:
        """Whatever the penalty and the filters do, they are the model's own."""
        request = {"tokens": [5, 3, 9], "max_new_tokens": 12, "logprobs": True}
        sampled = request | {"temperature": 1.5, "top_k": 5, "repetition_penalty": 1.4}
        answers = self.lines("run", artifact, "--input", self.requests([request, sampled]))
        whole = self.requests([5, 3, 9, *answer["tokens"]] for answer in answers)
        scores = self.lines("score", artifact, "--input", whole)
        for answer, score in zip(answers, scores, strict=True):
            for got, wanted in zip(answer["logprobs"], score["logprobs"][2:], strict=True):
                self.assertAlmostEqual(got, wanted, delta=TOLERANCE)
