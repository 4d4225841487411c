"""Drives the compiler, which is a program of its own so that LLVM stays out of this process."""

import json
import os
import sys
from pathlib import Path
from typing import Any, NoReturn

from ._program import PROGRAM, Flag, run
from ._types import PathLike


def compile(source: PathLike, output: PathLike = "model.llmc", **flags: Flag) -> Path:
    """Compiles a checkpoint, a hub id, a config, a preset or a .mlir file, and returns `output`.

    The keywords are the flags of `llmc compile`: `dtype="bf16"`, `no_fusion=True`,
    `lora_targets=["q_proj"]`, `mesh={"model": 2}`.
    """
    if flags.get("compile_to"):
        raise TypeError("compile_to writes no artifact; run the llmc program for the IR")
    run("compile", source, {**flags, "output": output})
    return Path(output)


def flops(source: PathLike, **flags: Flag) -> dict[str, Any]:
    """The cost report, as `llmc flops --json` gives it. The keywords are that command's flags."""
    if flags.get("output"):
        raise TypeError("flops returns its report; run the llmc program for a file")
    lines: list[str] = []
    run("flops", source, {**flags, "json": True}, on_line=lines.append)
    return dict(json.loads("".join(lines)))


def main() -> NoReturn:
    """The `llmc` command that pip installs."""
    os.execv(PROGRAM, [str(PROGRAM), *sys.argv[1:]])
