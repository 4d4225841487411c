"""The processes that the benchmarks time."""

import ctypes
import json
import select
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from frame import Sample

PEERS = Path(__file__).resolve().parent / "peers"
# prctl(PR_SET_PDEATHSIG), so that no signal to the benchmark leaves a program running.
DIE_WITH_PARENT = partial(ctypes.CDLL(None).prctl, 1, signal.SIGKILL)
# A process that is stuck in a GPU's driver outlasts SIGKILL.
SECONDS_TO_DIE = 10
# What a program's death, hang or senseless answer raises. JSON carries a NaN as null.
FAILURES = (
    subprocess.SubprocessError,
    OSError,
    ArithmeticError,
    LookupError,
    TypeError,
    ValueError,
)


class Process(subprocess.Popen[str]):
    """It stays in the benchmark's process group, which is killed as a whole."""

    def __init__(self, command: Sequence[str | Path]) -> None:
        pipe = subprocess.PIPE
        super().__init__(command, stdin=pipe, stdout=pipe, text=True, preexec_fn=DIE_WITH_PARENT)

    def read_line(self, since: float, patience: float | None) -> str:
        """Kills a process that has printed nothing `patience` seconds after `since`."""
        assert self.stdout
        if patience is not None:
            left = max(since + patience - time.perf_counter(), 0)
            if not select.select([self.stdout], [], [], left)[0]:
                self.close()
                raise subprocess.TimeoutExpired(self.args, patience)
        return self.stdout.readline()

    def require_success(self, patience: float | None) -> None:
        if status := self.wait(patience):
            raise subprocess.CalledProcessError(status, self.args)

    def close(self) -> None:
        self.kill()
        with suppress(subprocess.TimeoutExpired):
            self.wait(SECONDS_TO_DIE)
        for pipe in filter(None, (self.stdin, self.stdout)):
            with suppress(BrokenPipeError):
                pipe.close()


class Peer(Process):
    """A script of peers/ that follows peers/protocol.py: it warms up, then measures when asked."""

    def __init__(self, script: str, settings: Mapping[str, Any]) -> None:
        super().__init__([sys.executable, PEERS / script, json.dumps(settings)])
        self.started = time.perf_counter()
        self.name = ""

    def wait_until_warm(self, patience: float | None = None) -> None:
        self.name = self.read(self.started, patience)["name"]

    def measure(self, patience: float | None = None) -> dict[str, Any]:
        print(file=self.stdin, flush=True)
        return self.read(time.perf_counter(), patience)

    def read(self, since: float, patience: float | None) -> dict[str, Any]:
        line = self.read_line(since, patience)
        if not line:
            raise subprocess.CalledProcessError(self.wait(SECONDS_TO_DIE), self.args)
        answer: dict[str, Any] = json.loads(line)
        return answer


def read_report(command: Sequence[str | Path], patience: float | None) -> dict[str, Any]:
    """The object on the last line that the command prints."""
    with closing(Process(command)) as process:
        output, _ = process.communicate(timeout=patience)
        process.require_success(patience)
    report: dict[str, Any] = json.loads(output.splitlines()[-1])
    return report


def time_process(command: Sequence[str | Path], text: str, patience: float | None = None) -> Sample:
    """Until its first line of output."""
    start = time.perf_counter()
    with closing(Process(command)) as process:
        assert process.stdin
        process.stdin.write(text)
        process.stdin.close()
        process.read_line(start, patience)
        seconds = time.perf_counter() - start
        process.require_success(patience)
    return Sample(seconds)


def time_answer(process: Process, request: Mapping[str, Any]) -> tuple[float, list[int]]:
    """The seconds that `llmc run --input - --json` takes for one more request, and its tokens."""
    start = time.perf_counter()
    print(json.dumps(request), file=process.stdin, flush=True)
    line = process.read_line(start, None)
    return time.perf_counter() - start, json.loads(line)["tokens"]
