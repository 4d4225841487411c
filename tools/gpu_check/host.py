"""The machine that runs the checks: its GPU, and the unpacked programs on it."""

import contextlib
import ctypes
import json
import os
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from gpu_check.model import CAPABILITIES, CannotCheck, Failed, Skipped

LLMC_RUN = "bin/llmc-run"
CUDA_HOME = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
# How llmc-run refuses a model before it loads it. To run out of memory after that is a fault.
TOO_LARGE = re.compile(r"the (model|offloaded model data) needs \d+ bytes")

Word = str | int | Path
Done = subprocess.CompletedProcess[str]
Item = TypeVar("Item")
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int

    @property
    def is_standin(self) -> bool:
        return self.name == "CUDA stand-in"


def find_gpu() -> Gpu:
    """Asks the driver that the programs will load about the GPU that they will use."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise CannotCheck(f"this host has no NVIDIA driver: {error}") from error

    def call(function: str, *arguments: Any) -> None:
        if status := getattr(driver, function)(*arguments):
            raise CannotCheck(f"the driver finds no usable GPU: {function} returned {status}")

    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDeviceGetName", name, len(name), device)
    # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR.
    call("cuDeviceGetAttribute", ctypes.byref(major), 75, device)
    call("cuDeviceGetAttribute", ctypes.byref(minor), 76, device)
    gpu = Gpu(name.value.decode(), major.value * 10 + minor.value)
    if gpu.capability < min(CAPABILITIES):
        raise CannotCheck(f"{gpu.name} is sm_{gpu.capability}; llmc needs sm_{min(CAPABILITIES)}")
    return gpu


def describe_failure(done: Done) -> str:
    """The program's last word first, and then what is needed to repeat it."""
    errors = done.stderr.strip().splitlines()
    cause = errors[-1] if errors else f"exit status {done.returncode}"
    output = (done.stdout + done.stderr).strip()
    if len(output) > 3000:
        output = f"{output[:2000]}\n[...]\n{output[-1000:]}"
    return f"{cause}\n$ {shlex.join(done.args)}\n{output}"


class Host:
    def __init__(self, gpu: Gpu, root: Path, scratch: Path) -> None:
        self.gpu = gpu
        self.root = root
        self.scratch = scratch
        self.deadline = time.monotonic()
        # Each process holds a CUDA context, and they take turns on the GPU.
        self.jobs = min(len(os.sched_getaffinity(0)), 8)
        libraries = (os.environ.get("LD_LIBRARY_PATH"), root / "lib", CUDA_HOME / "lib64")
        self.environment = os.environ | {
            "LD_LIBRARY_PATH": ":".join(str(folder) for folder in libraries if folder)
        }

    def best_capability(self) -> int:
        """Of those that artifacts are packed for."""
        return max(each for each in CAPABILITIES if each <= self.gpu.capability)

    def attempt(self, words: Sequence[Word], environment: Mapping[str, str] | None = None) -> Done:
        """Runs a command in the archive's folder, until the check's deadline at most."""
        command = [str(word) for word in words]
        # A group of its own lets a launcher be ended together with the program under it.
        with subprocess.Popen(
            command,
            cwd=self.root,
            env={**self.environment, **(environment or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        ) as process:
            try:
                while time.monotonic() < self.deadline:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        output, errors = process.communicate(timeout=0.5)
                        return Done(command, process.returncode, output, errors)
                raise Failed(f"out of time\n$ {shlex.join(command)}")
            finally:
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)

    def llmc(self, *words: Word) -> list[dict[str, Any]]:
        """Requires llmc-run to succeed, and returns its lines of JSON."""
        done = self.attempt([self.root / LLMC_RUN, *words, "--json"])
        if done.returncode != 0:
            raise Failed(describe_failure(done))
        return [json.loads(line) for line in done.stdout.splitlines()]

    def bench(self, artifact: str, *flags: Word) -> dict[str, Any]:
        """Skips the check on a host that has no speed to measure, or no room for the model."""
        if self.gpu.is_standin:
            raise Skipped("the stand-in has no speed")
        try:
            [figures] = self.llmc("bench", artifact, *flags)
        except Failed as failure:
            if refusal := TOO_LARGE.search(str(failure)):
                raise Skipped(f"too little memory is free: {refusal[0]}") from failure
            raise
        return figures

    def in_parallel(self, work: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
        """Goes on after a failure, and then raises all of them as one."""
        with ThreadPoolExecutor(self.jobs) as pool:
            futures = [pool.submit(work, item) for item in items]
            try:
                errors = [future.exception() for future in futures]
            except KeyboardInterrupt:
                self.deadline = 0  # Ends the commands that are still running.
                raise
        if failures := [str(error) for error in errors if isinstance(error, Failed)]:
            raise Failed(f"in {len(failures)} of {len(futures)} runs: " + "\n\n".join(failures))
        return [future.result() for future in futures]
