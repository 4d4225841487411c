"""Fine-tunes, and merges the result, through the llmc program."""

import json
import math
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ._program import Flag, run
from ._types import PathLike, Step

Rows = PathLike | Sequence[PathLike] | Iterable[Mapping[str, Any]]


def train(
    artifact: PathLike,
    data: Rows,
    output: PathLike,
    *,
    eval_data: Rows | None = None,
    on_step: Callable[[Step], object] | None = None,
    **flags: Flag,
) -> list[Step]:
    """Trains an artifact that was compiled with `train=`, and returns each step's figures.

    `data` and `eval_data` are a file, a list of files, or any iterable of rows. The keywords are
    the flags of `llmc train`. `on_step` hears of each step and each held-out loss. If it raises,
    the run saves and ends.
    """
    if flags.get("show_rows"):
        raise TypeError("show_rows trains nothing; run the llmc program for it")
    steps: list[Step] = []

    def hear(line: str) -> None:
        steps.append(json.loads(line))
        if on_step:
            on_step(steps[-1])

    with tempfile.TemporaryDirectory() as scratch:
        words = [f"--data={file}" for file in _files(data, Path(scratch, "data.jsonl"))]
        if eval_data is not None:
            files = _files(eval_data, Path(scratch, "eval_data.jsonl"))
            words += [f"--eval-data={file}" for file in files]

        if flags.get("data_format") not in (None, "json") and any(Path(scratch).iterdir()):
            raise TypeError("data_format is for files, and cannot go with rows")

        def reword(message: str) -> str:
            for name in ("data", "eval_data"):
                path = str(Path(scratch, f"{name}.jsonl"))
                message = message.replace(f"{path}: line ", f"{name}: row ").replace(path, name)
            return message

        flags |= {"output": output, "json": True}
        run("train", artifact, flags, *words, on_line=hear, reword=reword)
    return steps


def merge(base: PathLike, adapter: PathLike, output: PathLike, **flags: Flag) -> Path:
    """Writes a checkpoint, or an artifact's, with an adapter as one, and returns `output`.

    The keywords are the flags of `llmc merge`.
    """
    run("merge", base, {**flags, "adapter": adapter, "output": output})
    return Path(output)


def _files(data: Rows, spool: Path) -> list[str]:
    """Rows go to `spool` one at a time, so that they need not fit in memory."""
    if isinstance(data, str | os.PathLike):
        return [os.fspath(data)]
    if isinstance(data, list | tuple) and data and isinstance(data[0], str | os.PathLike):
        return [os.fspath(file) for file in data]
    with spool.open("w", encoding="ascii") as lines:
        for number, row in enumerate(data, 1):
            if not isinstance(row, Mapping):
                raise TypeError(
                    f"row {number} is of type {type(row).__name__}, and rows are mappings; of a "
                    'data frame give .to_dict("records"), and of a DatasetDict one split'
                )
            print(json.dumps(_plain(row)), file=lines)
    return [str(spool)]


def _plain(value: Any) -> Any:
    """As JSON has it. NaN, which pandas has for an empty cell, is null, and so is an image."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):
            return value.decode()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    return value if isinstance(value, str | int) else None
