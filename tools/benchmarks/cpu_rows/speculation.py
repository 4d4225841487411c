"""Decoding with drafts against decoding without, on pretrained models from the hub."""

import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from frame import LLMC, Row, Sample, take_turns
from processes import Process, time_answer

from cpu_rows.bench import Bench, Workload

SMALL, LARGER = "SmolLM2-135M-Instruct", "SmolLM2-360M-Instruct"
PASSAGE = (
    "The harbour town keeps two clocks. One stands over the fish market and follows the sun, and "
    "the other hangs in the pilot's office and follows the tide. Visitors are told to trust "
    "neither. Boats leave when the water covers the third step of the old customs house, and they "
    "come home when the gulls move inland. In winter the ferry runs twice a week, weather "
    "permitting, and carries the post, the doctor and whatever flour the bakery has ordered. "
    "Nobody remembers who built the breakwater, but every family claims a stone in it."
)
# What each is called in a title, and the request.
TEXTS: dict[str, tuple[str, dict[str, Any]]] = {
    "repeat": ("repeating its prompt", {"prompt": f"{PASSAGE}\n\n{PASSAGE[:60]}"}),
    "other": (
        "answering a question",
        {"messages": [{"role": "user", "content": "Why do the seasons change during a year?"}]},
    ),
}
NEW_TOKENS = 96
# An answer takes only a second or two, and a difference of 3% has to show.
TURNS_IN_A_ROUND = 3


def compile_from_hub(bench: Bench, model: str) -> Path:
    artifact = bench.scratch / f"{model}.llmc"
    words = (f"HuggingFaceTB/{model}", "-o", artifact, "--target", "cpu", "--dtype", "bf16")
    subprocess.run([bench.programs / "llmc", "compile", *words], check=True)
    return artifact


def answer(process: Process, request: dict[str, Any], tokens: list[list[int]]) -> Sample:
    seconds, answered = time_answer(process, request)
    tokens.append(answered)
    return Sample(NEW_TOKENS / seconds)


def speculate(bench: Bench, name: str, model: str, draft: str = "") -> Iterator[Row]:
    """A first answer leaves the prompt cached, so that the timed ones are nearly all decoding."""
    flags = f"--input - --temperature 0 --ignore-eos --max-new-tokens {NEW_TOKENS}"
    plain = bench.command("run", compile_from_hub(bench, model), flags)
    source = compile_from_hub(bench, draft) if draft else "ngram"
    commands = {LLMC: [*plain, "--speculate", source], "llmc without drafts": plain}
    with ExitStack() as cleanup:
        running = {who: cleanup.enter_context(closing(Process(c))) for who, c in commands.items()}
        for kind, (work, request) in TEXTS.items():
            tokens: list[list[int]] = []
            turns = {who: partial(answer, each, request, tokens) for who, each in running.items()}
            take_turns(turns, 1)
            figures = take_turns(turns, TURNS_IN_A_ROUND * bench.rounds)
            if any(each != tokens[0] for each in tokens):
                print(f"{name}-{kind}: rounding has flipped a token", flush=True)
            title = f"{model} {work}, drafted by {draft or 'n-grams'}"
            yield Row(f"{name}-{kind}", title, bench.hardware, figures)


SPECULATION: dict[str, Workload] = {
    "ngram": partial(speculate, model=SMALL),
    "draft": partial(speculate, model=LARGER, draft=SMALL),
}
