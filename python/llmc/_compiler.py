"""Drives the compiler, which is a program of its own so that LLVM stays out of this process."""

import json
import os
import signal
import subprocess
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from ._types import Error, PathLike

PROGRAM = Path(__file__).parent / "native/bin/llmc"

Flag = bool | int | float | PathLike | Sequence[str] | Mapping[str, int] | None


def compile(source: PathLike, output: PathLike = "model.llmc", **flags: Flag) -> Path:
    """Compiles a checkpoint, a hub id, a config, a preset or a .mlir file, and returns `output`.

    The keywords are the flags of `llmc compile`: `dtype="bf16"`, `no_fusion=True`,
    `lora_targets=["q_proj"]`, `mesh={"model": 2}`.
    """
    if flags.get("compile_to"):
        raise TypeError("compile_to writes no artifact; run the llmc program for the IR")
    _run("compile", source, {**flags, "output": output})
    return Path(output)


def flops(source: PathLike, **flags: Flag) -> dict[str, Any]:
    """The cost report, as `llmc flops --json` gives it. The keywords are that command's flags."""
    if flags.get("output"):
        raise TypeError("flops returns its report; run the llmc program for a file")
    return dict(json.loads(_run("flops", source, {**flags, "json": True})))


def main() -> NoReturn:
    """The `llmc` command that pip installs."""
    os.execv(PROGRAM, [str(PROGRAM), *sys.argv[1:]])


def _words(flags: Mapping[str, Flag]) -> Iterator[str]:
    for name, value in flags.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            yield flag
        elif isinstance(value, str | os.PathLike):
            yield f"{flag}={os.fspath(value)}"
        elif value in ([], (), {}):
            continue
        elif isinstance(value, Mapping):
            yield f"{flag}=" + ",".join(f"{key}={size}" for key, size in value.items())
        elif isinstance(value, Sequence):
            yield f"{flag}=" + ",".join(value)
        elif value is not None and value is not False:
            yield f"{flag}={value}"


def _run(command: str, source: PathLike, flags: Mapping[str, Flag]) -> str:
    # First, where no flag that takes a list can swallow it.
    name = os.fspath(source)
    words = [command, "./" + name if name.startswith("-") else name, *_words(flags)]
    done = subprocess.run(
        [PROGRAM, *words],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    others = []
    for line in done.stderr.splitlines():
        if line.startswith("warning: "):
            warnings.warn(line.removeprefix("warning: "), stacklevel=3)
        else:
            others.append(line.removeprefix("error: "))
    if done.returncode < 0:
        others.append(f"the compiler was ended by {signal.Signals(-done.returncode).name}")
    if done.returncode != 0:
        raise Error("\n".join(others))
    return done.stdout
