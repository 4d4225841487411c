"""Installs the Python package from the finished build, without building again."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

from harness import BIN, ROOT

PYTHON = ROOT / ".deps/venv/bin/python"


def install(folder: Path) -> None:
    """`folder` can then go on Python's path."""
    if not PYTHON.exists():
        raise unittest.SkipTest("there is no pip and hatchling; run tools/setup")
    with tempfile.TemporaryDirectory() as prefix:
        for words in (
            ["cmake", "--install", BIN.parent, "--strip", "--prefix", prefix],
            [
                PYTHON,
                "-m",
                "pip",
                "install",
                "--no-index",
                "--no-build-isolation",
                "-t",
                folder,
                ROOT,
            ],
        ):
            environment = os.environ | {"LLMC_PREFIX": prefix}
            subprocess.run(words, env=environment, stdout=subprocess.DEVNULL, check=True)
