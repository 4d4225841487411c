"""The machine that runs the checks: its GPU, and the unpacked programs on it."""

import contextlib
import ctypes
import json
import math
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from gpu_check.gpu import Gpu
from gpu_check.log import Log
from gpu_check.model import Failed, Skipped

LLMC_RUN = "bin/llmc-run"
CUDA_HOME = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
# Each process holds a CUDA context, and they take turns on the GPU.
JOBS = min(len(os.sched_getaffinity(0)), 8)
# How llmc-run refuses a model before it loads it. To run out of memory after that is a fault.
TOO_LARGE = re.compile(r"(the model|the offloaded model data|training) needs \d+ bytes")
# prctl(PR_SET_PDEATHSIG), for a run that ends by a signal that cannot be caught.
DIE_WITH_PARENT = partial(ctypes.CDLL(None).prctl, 1, signal.SIGKILL)
# A process that is stuck in the driver outlasts SIGKILL.
SECONDS_TO_DIE = 10

Word = str | int | Path
Item = TypeVar("Item")
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Done:
    command: Sequence[str]
    status: int
    output: str
    errors: str
    stopped: str = ""  # Why it was killed, if it was.
    in_log: str = ""  # Where to find its whole output.

    @property
    def cause(self) -> str:
        last_words = self.errors.strip().splitlines()[-1:]
        return self.stopped or "".join(last_words) or f"exit status {self.status}"

    def failure(self, cause: str = "") -> Failed:
        """The cause first, and then what is needed to repeat it."""
        text = (self.output + self.errors).strip()
        if len(text) > 3000:
            text = f"{text[:1500]}\n[...]\n{text[-1500:]}"
        lines = (cause or self.cause, f"$ {shlex.join(self.command)}", text, self.in_log)
        return Failed("\n".join(filter(None, lines)))

    def checked(self) -> "Done":
        if self.status != 0:
            raise self.failure()
        return self


@dataclass(frozen=True)
class Host:
    gpu: Gpu
    root: Path
    scratch: Path
    rehearsal: bool
    rows_file: Path  # Where the benchmark records its rows.
    log: Log
    deadline: float = 0  # Of the check, by time.monotonic.
    patience: float = math.inf  # Seconds of silence after which a program counts as hung.
    variables: Mapping[str, str] = field(default_factory=dict)
    interrupted: threading.Event = field(default_factory=threading.Event)

    @property
    def seconds_left(self) -> float:
        return 0 if self.interrupted.is_set() else self.deadline - time.monotonic()

    def setting(self, **variables: str) -> "Host":
        return replace(self, variables={**self.variables, **variables})

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def write_lines(self, objects: Iterable[Mapping[str, Any]]) -> Path:
        path = self.new_folder() / "lines.jsonl"
        path.write_text("".join(json.dumps(each) + "\n" for each in objects))
        return path

    def require(self, architecture: str) -> None:
        if not self.gpu.runs(architecture):
            raise Skipped(f"the GPU is sm_{self.gpu.capability}")

    def require_real_size(self) -> None:
        if self.gpu.is_standin and not self.rehearsal:
            raise Skipped("the stand-in is too slow for real sizes; pack with --rehearse")

    def require_packages(self, *names: str) -> None:
        if missing := [name for name in names if not find_spec(name)]:
            raise Skipped(f"{sys.executable} lacks {', '.join(missing)}")

    def attempt(self, words: Sequence[Word]) -> Done:
        """Runs a command in the archive's folder, until it ends, hangs or is out of time."""
        command = [str(word) for word in words]
        if self.seconds_left <= 0:
            return Done(command, 1, "", "", "out of time")
        folders = (os.environ.get("LD_LIBRARY_PATH"), self.root / "lib", CUDA_HOME / "lib64")
        libraries = {"LD_LIBRARY_PATH": ":".join(str(folder) for folder in folders if folder)}
        settings = [f"{name}={value}" for name, value in self.variables.items()]
        number = self.log.begin(shlex.join([*settings, *command]))
        with tempfile.TemporaryFile("a+b") as output, tempfile.TemporaryFile("a+b") as errors:
            printed = {output: bytearray(), errors: bytearray()}

            def collect() -> int:
                """Logs what is new. Returns the size of the standard output."""
                for file, text in printed.items():
                    size = os.fstat(file.fileno()).st_size
                    news = os.pread(file.fileno(), size - len(text), len(text))
                    self.log.add(number, news)
                    text.extend(news)
                return len(printed[output])

            # A group of its own lets a launcher be ended together with the program under it.
            process = subprocess.Popen(
                command,
                cwd=self.root,
                env={**os.environ, **libraries, **self.variables},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                start_new_session=True,
                preexec_fn=DIE_WITH_PARENT,
            )
            try:
                stopped = self.watch(process, collect)
            finally:
                # Even a process that has ended may have left children on the GPU.
                with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait(SECONDS_TO_DIE)
                collect()
        status = -signal.SIGKILL if process.returncode is None else process.returncode
        self.log.add(number, f"[{stopped or f'exit status {status}'}]\n".encode())
        said, complained = (text.decode(errors="replace") for text in printed.values())
        return Done(command, status, said, complained, stopped, self.log.locate(number))

    def watch(self, process: subprocess.Popen[bytes], collect: Callable[[], int]) -> str:
        """Returns why the process must be killed, unless it ends by itself."""
        printed, heard = 0, time.monotonic()
        while self.seconds_left > 0:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(timeout=0.2)
                return ""
            if (size := collect()) > printed:
                printed, heard = size, time.monotonic()
            if time.monotonic() - heard > self.patience:
                return f"hung: silent for {self.patience:.0f} s"
        return "out of time"

    def llmc(self, *words: Word) -> list[dict[str, Any]]:
        """Requires llmc-run to succeed, and returns its lines of JSON."""
        done = self.attempt([self.root / LLMC_RUN, *words, "--json"]).checked()
        return [json.loads(line) for line in done.output.splitlines()]

    def bench(self, artifact: str, *flags: Word) -> dict[str, Any]:
        """Skips the check on a host that has no room for the model."""
        try:
            [figures] = self.llmc("bench", artifact, *flags)
        except Failed as failure:
            if refusal := TOO_LARGE.search(str(failure)):
                raise Skipped(f"too little memory is free: {refusal[0]}") from failure
            raise
        return figures

    def python(self, script: str, *words: Word, patience: float) -> Done:
        """Runs a script that uses PyTorch, which may be silent for long."""
        # PyTorch brings its own CUDA libraries, which the Toolkit's must not hide.
        # llmc-run looks in the Toolkit by itself.
        plain = self.setting(LD_LIBRARY_PATH=os.environ.get("LD_LIBRARY_PATH", ""))
        plain = plain.setting(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_PROGRESS_BARS="1")
        command = [sys.executable, "-B", self.root / script, *words]
        return replace(plain, patience=patience).attempt(command)

    def in_parallel(self, work: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
        with ThreadPoolExecutor(JOBS) as pool:
            try:
                return list(pool.map(work, items))
            except KeyboardInterrupt:
                self.interrupted.set()  # Ends the commands that are still running.
                raise
