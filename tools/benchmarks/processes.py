"""The processes that the benchmarks time."""

import json
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from frame import Sample

PEERS = Path(__file__).resolve().parent / "peers"


class Peer:
    """A script of peers/ that follows peers/protocol.py: it warms up, then measures when asked."""

    def __init__(self, script: str, settings: Mapping[str, Any]) -> None:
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
        print(file=self.process.stdin, flush=True)
        return self.read()

    def read(self) -> dict[str, Any]:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line:
            raise subprocess.CalledProcessError(self.process.wait(), self.process.args)
        answer: dict[str, Any] = json.loads(line)
        return answer

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()


def time_process(command: Sequence[str | Path], text: str) -> Sample:
    """Until its first line of output."""
    start = time.perf_counter()
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        assert process.stdin and process.stdout
        process.stdin.write(text)
        process.stdin.close()
        process.stdout.readline()
        seconds = time.perf_counter() - start
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Sample(seconds)
