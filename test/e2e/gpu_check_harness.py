"""Drives tools/gpu-check from outside."""

import json
import os
import shutil
import subprocess
import sys
import unittest
from pathlib import Path

from harness import BIN, ROOT, Json, LlmcTest, Word

UNHURRIED = ("--time-limit", 30000)


@unittest.skipUnless(os.environ.get("LLMC_TEST_CUDA") == "1", "built without the CUDA Toolkit")
class GpuCheckTest(LlmcTest):
    @property
    def report(self) -> Path:
        return self.scratch / "report.json"

    def command(self, root: Path, *words: Word) -> list[str]:
        return [sys.executable, "-B", str(root / "tools/gpu-check"), *map(str, words)]

    def tool(self, root: Path, *words: Word) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            self.command(root, *words),
            env=self.environment,
            capture_output=True,
            text=True,
            check=False,
        )

    def pack(self, *words: Word) -> Path:
        """Returns the unpacked folder."""
        archive = self.scratch / "checks.tar.xz"
        done = self.tool(ROOT, "pack", *words, "--build", BIN.parent, "-o", archive)
        self.assertEqual(done.returncode, 0, done.stderr)
        subprocess.run(["tar", "xf", archive], cwd=self.scratch, check=True)
        return self.scratch / "gpu-check"

    def copy_tool(self) -> Path:
        root = self.scratch / "gpu-check"
        shutil.copytree(ROOT / "tools/gpu_check", root / "tools/gpu_check")
        shutil.copy(ROOT / "tools/gpu-check", root / "tools")
        return root

    def run_checks(self, root: Path, status: int, *words: Word) -> list[Json]:
        """Returns the report's rows, each of which must be in the table too."""
        done = self.tool(root, "run", *words, "--report", self.report)
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        report = json.loads(self.report.read_text())
        self.assertIsNone(report["under_way"])
        for row in report["checks"]:
            self.assertRegex(done.stdout, f"{row['part']} +{row['check']} +{row['verdict']}")
        return list(report["checks"])

    def assert_run(self, root: Path, status: int, verdict: str, summary: str, *words: Word) -> Json:
        [row] = self.run_checks(root, status, *words)
        self.assertEqual(row["verdict"], verdict, row["summary"])
        self.assertIn(summary, row["summary"])
        return row
