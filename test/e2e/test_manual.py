"""Runs the examples of README.md and docs/*.md. docs/development.md gives the conventions."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import python_package
import small_chat_model
from harness import BIN, ROOT, cmake_setting
from markdown_links import broken_links

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(
    r"^(?:<!-- (?:not run: (?P<reason>.+?)|file: (?P<file>\S+)) -->\n+)?"
    r"(?P<indent> *)```(?P<language>\w*)\n(?P<text>(?s:.*?))^ *```$",
    re.MULTILINE,
)
HAS_CUDA = (BIN.parent / "test/cuda-standin/libcuda.so.1").exists()
NEEDS_CUDA = re.compile(r"--target cuda|--arch sm_|cuda-standin")
REQUESTS = '{"prompt": "The capital of France is"}\n{"tokens": [1, 2, 3], "max_new_tokens": 4}\n'


@dataclass(frozen=True)
class Block:
    line: int
    language: str
    text: str
    file: str | None
    reason: str | None

    @property
    def commands(self) -> str:
        if self.language == "console":
            return "".join(re.findall(r"^\$ ((?:.*\\\n)*.*\n)", self.text, re.MULTILINE))
        return self.text if self.language in ("sh", "bash", "shell") else ""


def blocks_of(page: Path) -> list[Block]:
    text = page.read_text(encoding="utf-8")
    return [
        Block(
            text.count("\n", 0, match.start("language")) + 1,
            match["language"],
            re.sub(f"^{match['indent']}", "", match["text"], flags=re.MULTILINE),
            match["file"],
            match["reason"],
        )
        for match in BLOCK.finditer(text)
    ]


class Examples(unittest.TestCase):
    """Has a test for each page, and a skipped one for each block that cannot run."""

    @classmethod
    def setUpClass(cls) -> None:
        cls.home = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        (cls.home / "bin").mkdir()
        (cls.home / "bin/cc").symlink_to(shutil.which(cmake_setting("CMAKE_C_COMPILER")))
        cls.environment = os.environ | {
            "PATH": os.pathsep.join([str(BIN), str(cls.home / "bin"), os.environ["PATH"]]),
            "CMAKE_GENERATOR": "Ninja",
            "HF_HUB_CACHE": str(cls.home / "hub"),
            "HF_HUB_OFFLINE": "1",
            "HOME": str(cls.home),
            "LLMC_CACHE": str(cls.home / "cache"),
            "PYTHONPATH": str(cls.home / "site"),
        }

        # What a reader is taken to have at hand.
        given = cls.given = cls.home / "given"
        checkpoint = small_chat_model.write_into_cache(cls.home / "hub")
        given.mkdir()
        for name in ("examples", "models", "tools"):
            (given / name).symlink_to(ROOT / name)
        (given / "build").symlink_to(BIN.parent)
        (given / "my-model").symlink_to(checkpoint)
        shutil.copy(checkpoint / "config.json", given)
        shutil.copy(ROOT / "examples/pirate.jsonl", given / "answers.jsonl")
        (given / "requests.jsonl").write_text(REQUESTS)
        cls.shell(given, f"llmc import {small_chat_model.REPOSITORY} -o model.mlir")
        cls.shell(given, "llmc compile model.mlir --target cpu -o model.llmc")

    @classmethod
    def execute(cls, folder: Path, *words: str) -> None:
        done = subprocess.run(
            words,
            cwd=folder,
            env=cls.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=900,
        )
        if done.returncode != 0:
            raise AssertionError(f"exit code {done.returncode}, after:\n{done.stderr[-3000:]}")

    @classmethod
    def shell(cls, folder: Path, script: str) -> None:
        cls.execute(folder, "bash", "-eux", "-o", "pipefail", "-c", script)

    def run_page(self, name: str, blocks: list[Block]) -> None:
        folder = Path(shutil.copytree(self.given, self.home / f"page-{name}", symlinks=True))
        self.addCleanup(shutil.rmtree, folder)
        for block in blocks:
            if block.file:
                (folder / block.file).write_text(block.text, encoding="utf-8")
        self.shell(folder, "".join(block.commands for block in blocks if not block.file))
        if script := "".join(block.text for block in blocks if block.language == "python"):
            if not (self.home / "site").exists():
                python_package.install(self.home / "site")
            self.execute(folder, sys.executable, "-c", script)


def add_tests(page: Path) -> None:
    def skipping(reason: str) -> Callable[[Examples], None]:
        return unittest.skip(reason)(lambda self: None)

    name, blocks = page.stem.lower().replace("-", "_"), blocks_of(page)
    runnable, blocked = [], None
    for block in blocks:
        if not block.reason and not HAS_CUDA and NEEDS_CUDA.search(block.commands):
            blocked = "from here on the page needs the CUDA Toolkit"
        if reason := block.reason or (block.commands and blocked):
            setattr(Examples, f"test_{name}_line_{block.line}", skipping(reason))
        else:
            runnable.append(block)
    if any(block.commands or block.language == "python" for block in runnable):
        setattr(Examples, f"test_{name}", lambda self: self.run_page(name, runnable))


for page in PAGES:
    add_tests(page)


class Pages(unittest.TestCase):
    def test_the_generated_ones_are_current(self) -> None:
        words = [sys.executable, ROOT / "tools/references", "--check", "--build", BIN.parent]
        done = subprocess.run(words, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)

    def test_links_lead_to_files(self) -> None:
        self.assertEqual(broken_links(PAGES), [])
