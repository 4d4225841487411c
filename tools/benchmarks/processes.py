"""The processes that the benchmarks time."""

import json
import select
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from frame import Sample

PEERS = Path(__file__).resolve().parent / "peers"


def read_line(process: subprocess.Popen[str], since: float, patience: float | None) -> str:
    """Kills a process that has printed nothing `patience` seconds after `since`."""
    assert process.stdout
    if patience is not None:
        left = max(since + patience - time.perf_counter(), 0)
        if not select.select([process.stdout], [], [], left)[0]:
            process.kill()
            raise subprocess.TimeoutExpired(process.args, patience)
    return process.stdout.readline()


class Peer:
    """A script of peers/ that follows peers/protocol.py: it warms up, then measures when asked."""

    def __init__(
        self, script: str, settings: Mapping[str, Any], patience: float | None = None
    ) -> None:
        self.patience, self.asked = patience, time.perf_counter()
        self.process = subprocess.Popen(
            [sys.executable, PEERS / script, json.dumps(settings)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.name = ""

    def wait_until_warm(self) -> None:
        self.name = self.read()["name"]

    def measure(self) -> dict[str, Any]:
        self.asked = time.perf_counter()
        print(file=self.process.stdin, flush=True)
        return self.read()

    def read(self) -> dict[str, Any]:
        line = read_line(self.process, self.asked, self.patience)
        if not line:
            raise subprocess.CalledProcessError(self.process.wait(), self.process.args)
        answer: dict[str, Any] = json.loads(line)
        return answer

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()


def time_process(command: Sequence[str | Path], text: str, patience: float | None = None) -> Sample:
    """Until its first line of output."""
    start = time.perf_counter()
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        assert process.stdin
        process.stdin.write(text)
        process.stdin.close()
        read_line(process, start, patience)
        seconds = time.perf_counter() - start
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Sample(seconds)
