"""Runs the llmc program, with keywords for its flags."""

import os
import signal
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from ._types import Error, PathLike

PROGRAM = Path(__file__).parent / "native/bin/llmc"

Flag = bool | int | float | PathLike | Sequence[str] | Mapping[str, int | str] | None


def _words(flags: Mapping[str, Flag]) -> Iterator[str]:
    for name, value in flags.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            yield flag
        elif isinstance(value, str | os.PathLike):
            yield f"{flag}={os.fspath(value)}"
        elif isinstance(value, Sequence | Mapping) and not value:
            continue
        elif isinstance(value, Mapping):
            yield f"{flag}=" + ",".join(f"{key}={size}" for key, size in value.items())
        elif isinstance(value, Sequence):
            yield f"{flag}=" + ",".join(value)
        elif value is not None and value is not False:
            yield f"{flag}={value}"


def run(
    command: str,
    source: PathLike,
    flags: Mapping[str, Flag],
    *more: str,
    on_line: Callable[[str], object] = lambda _: None,
    reword: Callable[[str], str] = str,
) -> None:
    """`on_line` gets the output as it comes, and `reword` each message before the caller does."""
    # First, where no flag that takes a list can swallow it.
    name = os.fspath(source)
    words = [command, "./" + name if name.startswith("-") else name, *_words(flags), *more]
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as messages:
        with subprocess.Popen(
            [PROGRAM, *words],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=messages,
            encoding="utf-8",
            errors="replace",
        ) as process:
            try:
                for line in process.stdout or ():
                    on_line(line)
            except BaseException:
                # Training saves on this. A SIGINT after the terminal's own would end it at once.
                process.terminate()
                process.communicate()
                raise
        messages.seek(0)
        lines = [reword(line.rstrip("\n")) for line in messages]
    others: list[str] = []
    for line in lines:
        if line.startswith("warning: "):
            warnings.warn(line.removeprefix("warning: "), stacklevel=3)
        elif others or not line.startswith("note: "):
            others.append(line.removeprefix("error: "))
    if process.returncode < 0:
        others.append(f"llmc {command} was ended by {signal.Signals(-process.returncode).name}")
    if process.returncode != 0:
        raise Error("\n".join(others))
