"""tools/gpu-check packs an archive that runs by itself, and says so when a check goes wrong."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from gpu_check_harness import UNHURRIED, GpuCheckTest
from harness import BIN, ROOT

SWITCH = "LLMC_DEPENDENT_LAUNCH=0"
SANITIZED_MODELS = "racecheck, models, sm_90a"


class Archives(GpuCheckTest):
    def test_parity_passes_and_sees_a_wrong_answer(self) -> None:
        root = self.pack("models", "--only", "parity of generated code, sm_80")
        self.assert_run(ROOT, 0, "passed", "2 models", self.scratch / "checks.tar.xz", *UNHURRIED)

        answers = root / "test/fixtures/llama/expected.json"
        rows = json.loads(answers.read_text())["score"]
        rows[-1]["logprobs"][-1] += 0.001
        self.edit_json(answers, score=rows)
        row = self.assert_run(root, 1, "FAILED", "off by 0.001", *UNHURRIED)
        self.assertIn(f"llama-f32-no-fusion (fails with {SWITCH} too)", row["summary"])
        self.assertEqual(list(row["figures"]), ["parallel-block-f32"])

    def test_a_rehearsal_runs_llmc_and_reports_no_figure(self) -> None:
        root = self.pack("--rehearse", "--only", "llama-3.1-8b, batch 1", "--only", "device memory")
        bench, tests = self.run_checks(root, 0, *UNHURRIED)
        self.assertEqual((bench["verdict"], bench["figures"]), ("rehearsed", {}))
        self.assertNotRegex(bench["summary"], r"\d")
        self.assertEqual(tests["verdict"], "passed")

    def test_the_checkout_counts_towards_the_size_limit(self) -> None:
        root, archive = self.copy_tool(), self.scratch / "checks.tar.xz"
        subprocess.run(["git", "init", "-q", root], check=True)
        with (root / "large").open("wb") as file:
            file.truncate(127 << 19)
        flags = ("--only", "device tests", "--build", BIN.parent, "-o", archive)
        done = self.tool(root, "pack", *flags)
        self.assertEqual(done.returncode, 2, done.stderr)
        self.assertIn(f"together they must stay under {64 << 20}", done.stderr)
        self.assertFalse(archive.exists())


class FakePrograms(GpuCheckTest):
    def stage(self, *checks: str, tests: str = "") -> Path:
        """An unpacked archive whose test programs are fakes."""
        root = self.copy_tool()
        manifest = {"commit": "fake", "rehearsal": False, "checks": checks}
        (root / "gpu-check.json").write_text(json.dumps(manifest))
        (root / "test/bin").mkdir(parents=True)
        (root / "test/fixtures").symlink_to(ROOT / "test/fixtures")
        fake = ROOT / "test/e2e/Inputs/fake_google_tests.py"
        for name in ("llmc_kernel_tests", "llmc_cuda_device_tests"):
            self.write_program(root / "test/bin" / name, f'exec "{sys.executable}" "{fake}" "$@"')
        self.environment |= {"FAKE_TESTS": tests, "FAKE_LOG": str(self.scratch / "log")}
        return root

    def write_program(self, path: Path, script: str) -> None:
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def fake_sanitizer(self, script: str) -> None:
        self.write_program(self.scratch / "compute-sanitizer", script)
        self.environment["PATH"] = f"{self.scratch}:{os.environ['PATH']}"

    def test_parts_are_listed_and_run_in_the_order_given(self) -> None:
        listed = self.tool(ROOT, "list").stdout
        self.assertRegex(listed, r"\Amain\n(  .*\n)+kernels\n  kernel tests\n")
        root = self.stage("kernel tests", SANITIZED_MODELS, tests="A.Passes/Cuda")
        self.fake_sanitizer("true")
        for asked, ran in (
            ([], ["kernels", "racecheck"]),
            (["racecheck", "kernels"], ["racecheck", "kernels"]),
            (["kernels"], ["kernels"]),
        ):
            self.assertEqual([row["part"] for row in self.run_checks(root, 0, *asked)], ran)
        for part, error in (("kernel", "there is no part kernel"), ("main", "in the part main")):
            done = self.tool(root, "run", part)
            self.assertEqual(done.returncode, 2)
            self.assertIn(error, done.stderr)

    def test_a_hang_a_fault_or_a_crash_costs_one_test(self) -> None:
        bad = ["A.Crashes", "A.Faults", "A.Hangs", "A.Races"]
        tests = [*bad, "A.Skips", *(f"B.Passes{number}" for number in range(16))]
        root = self.stage("device tests", tests=" ".join(tests))
        counts = "16 tests passed, 1 skipped, 4 failed:"
        row = self.assert_run(root, 1, "FAILED", counts, "--time-limit", 40)
        self.assertEqual(sorted(row["figures"]["failed"]), bad)
        for text in (
            f"A.Crashes (fails with {SWITCH} too): exit status 134",
            f"A.Faults (fails with {SWITCH} too): an assertion failed",
            f"A.Hangs (passes with {SWITCH}): hung",
            f"A.Races (passes with {SWITCH}): an assertion failed",
            "an illegal memory access",
        ):
            self.assertIn(text, row["summary"])

    def test_a_gpu_without_dependent_launch_gets_no_second_run(self) -> None:
        self.environment["LLMC_STANDIN_SM"] = "80"
        root = self.stage("device tests", tests="A.Races")
        self.assert_run(root, 1, "FAILED", "A.Races: an assertion failed")
        self.assertEqual((self.scratch / "log").read_text(), "A.Races\n")

    def test_memory_tests_have_the_gpu_to_themselves(self) -> None:
        tests = "CudaMemory.One CudaDevice.Other CudaMemory.Two"
        self.run_checks(self.stage("device tests", "device memory tests", tests=tests), 0)
        processes = (self.scratch / "log").read_text().splitlines()
        self.assertEqual(processes, ["CudaDevice.Other", "CudaMemory.One CudaMemory.Two"])

    def test_a_killed_run_keeps_its_results(self) -> None:
        root = self.stage("kernel tests", "device tests", tests="A.Passes/Cuda A.Hangs")
        command = self.command(root, "run", "--report", self.report)
        with subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE) as run:
            log, deadline = self.scratch / "log", time.monotonic() + 60
            while time.monotonic() < deadline and not (log.exists() and "Hangs" in log.read_text()):
                time.sleep(0.05)
            # Read first, as it would be after a signal that cannot be caught.
            report = json.loads(self.report.read_text())
            run.terminate()
            self.assertEqual(run.wait(timeout=30), 130)
        self.assertEqual(report["under_way"], "device tests")
        rows = [(row["check"], row["verdict"]) for row in report["checks"]]
        self.assertEqual(rows, [("kernel tests", "passed")])

    def test_a_hung_model_names_itself_and_the_others_count(self) -> None:
        root = self.stage(SANITIZED_MODELS)
        self.fake_sanitizer('case "$LLMC_DEPENDENT_LAUNCH,$*" in ,*head128*) sleep 600;; esac')
        summary = f"1 of 4 models failed: qwen3-head128-f16 (passes with {SWITCH}): hung"
        self.assert_run(root, 1, "FAILED", summary, "--time-limit", 9)

    def test_a_sanitizer_that_refuses_reports_or_never_ends(self) -> None:
        root = self.stage("memcheck, kernel tests", tests="A.Passes/Cuda")
        self.fake_sanitizer("echo '========= Error: Device not supported.'; exit 99")
        self.assert_run(root, 0, "skipped", "refuses this device")
        self.fake_sanitizer("echo '========= Invalid __global__ write of size 4'; exit 99")
        row = self.assert_run(root, 1, "FAILED", "Invalid __global__ write")
        self.assertIn("--kernel-name-exclude kernel_substring=nvjet", row["summary"])
        self.fake_sanitizer("while true; do echo busy; sleep 0.1; done")
        self.assert_run(root, 1, "FAILED", "out of time", "--time-limit", 3)
