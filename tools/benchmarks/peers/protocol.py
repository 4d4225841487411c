"""How a peer talks to the benchmark that started it.

Its one argument is JSON. It prints its name once it is warm, and then a measurement for each line
of input.
"""

import json
import os
import sys
from collections.abc import Callable
from typing import Any

Measure = Callable[[], dict[str, Any]]


def settings() -> dict[str, Any]:
    given: dict[str, Any] = json.loads(sys.argv[1])
    return given


def serve(warm_up: Callable[[], tuple[str, Measure]]) -> None:
    """`warm_up` returns the peer's name, and how to measure it."""
    # Whatever the libraries print goes to stderr.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    name, measure = warm_up()
    print(json.dumps({"name": name}), file=answers, flush=True)
    for _ in sys.stdin:
        print(json.dumps(measure()), file=answers, flush=True)


def fastest(candidates: dict[str, Measure]) -> tuple[str, Measure]:
    """By the "seconds" that each reports. Those that come close get a second try."""
    seconds = {name: measure()["seconds"] for name, measure in candidates.items()}
    close = [name for name in seconds if seconds[name] < 1.3 * min(seconds.values())]
    if len(close) > 1:
        seconds = {name: min(seconds[name], candidates[name]()["seconds"]) for name in close}
    best = min(seconds, key=seconds.__getitem__)
    return best, candidates[best]
