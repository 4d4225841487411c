"""tools/gpu-check packs an archive that runs by itself, and says so when a check goes wrong."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

from gpu_check_harness import UNHURRIED, GpuCheckTest
from harness import BIN, ROOT, Json, LlmcTest

sys.path.append(str(ROOT / "tools"))
from gpu_check.gpu import Gpu  # noqa: E402
from gpu_check.host import Done, Host  # noqa: E402
from gpu_check.log import Log  # noqa: E402
from gpu_check.model import Outcome, Verdict  # noqa: E402
from gpu_check.parts import select_parts  # noqa: E402
from gpu_check.report import Report  # noqa: E402
from gpu_check.run import attempt, run_part  # noqa: E402

SWITCH = "LLMC_DEPENDENT_LAUNCH=0"
SANITIZED_MODELS = "racecheck, models, sm_90a"
H100 = Gpu("NVIDIA H100", 90, 85 * 10**9)


def write_program(path: Path, script: str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def soon(condition: Callable[[], object]) -> bool:
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return bool(condition())


def has_ended(process: str) -> bool:
    try:
        return ") Z " in Path(f"/proc/{process}/stat").read_text()
    except OSError:
        return True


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
            write_program(root / "test/bin" / name, f'exec "{sys.executable}" "{fake}" "$@"')
        self.environment |= {"FAKE_TESTS": tests, "FAKE_LOG": str(self.scratch / "log")}
        return root

    def fake_sanitizer(self, script: str) -> None:
        write_program(self.scratch / "compute-sanitizer", script)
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
            log = self.scratch / "report-output.log"
            self.assertTrue(soon(lambda: log.exists() and "] A.Hangs" in log.read_text()))
            self.assertIn("OK ] A.Passes/Cuda", log.read_text())
            # Read first, as it would be after a signal that cannot be caught.
            report = json.loads(self.report.read_text())
            run.terminate()
            self.assertEqual(run.wait(timeout=30), 130)
        self.assertEqual(report["under_way"], "device tests")
        rows = [(row["check"], row["verdict"]) for row in report["checks"]]
        self.assertEqual(rows, [("kernel tests", "passed")])

    def test_no_program_outlives_the_run(self) -> None:
        root = self.stage("memcheck, kernel tests", tests="A.Passes/Cuda")
        command, started = self.command(root, "run"), self.scratch / "id"
        self.environment["TMPDIR"] = str(self.scratch)  # A killed run leaves its folder.
        for ending, script in (
            (signal.SIGHUP, f"sleep 600 & echo $! > '{started}'; wait"),
            (signal.SIGKILL, f"echo $$ > '{started}'; exec sleep 600"),
            (None, f"sleep 600 & echo $! > '{started}'"),
        ):
            started.write_text("")
            self.fake_sanitizer(script)
            with subprocess.Popen(
                command,
                env=self.environment,
                stdout=subprocess.PIPE,
                # The tests themselves may run under nohup.
                preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
            ) as run:
                self.assertTrue(soon(started.read_text))
                if ending:
                    run.send_signal(ending)
                run.communicate(timeout=60)
            self.assertTrue(soon(lambda: has_ended(started.read_text().strip())), ending)

    def test_a_lack_of_memory_is_logged_in_full_and_is_no_race(self) -> None:
        root, log = self.stage(SANITIZED_MODELS), self.scratch / "report-output.log"
        fault = "seq 5000; echo the GPU is out of memory >&2; exit 1"
        self.fake_sanitizer(f'case "$LLMC_DEPENDENT_LAUNCH,$*" in ,*head128*) {fault};; esac')
        row = self.assert_run(root, 1, "FAILED", "qwen3-head128-f16: the GPU is out of memory")
        self.assertNotIn("\n2500\n", row["summary"])
        self.assertIn(str(log), row["summary"])
        self.assertEqual(log.read_text().count("\n2500\n"), 1)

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


class ImaginedGpus(LlmcTest):
    """Verdicts that the stand-in never gets to."""

    def host(self, gpu: Gpu = H100) -> Host:
        folder = self.scratch
        return Host(
            gpu, folder, folder, False, folder / "rows.json", Log(None), time.monotonic() + 600
        )

    def test_the_main_part_may_not_be_skipped_on_a_gpu_that_can_run_it(self) -> None:
        write_program(self.scratch / "bin/llmc-run", "echo the model needs 9 bytes >&2; exit 1")
        for name, gpu, verdict in (
            ("main", H100, "FAILED"),
            ("main", Gpu("A slice of an H100", 90, 10**10), "skipped"),
            ("settings", H100, "skipped"),
        ):
            [part], report = select_parts([name], [", batch "], rehearsal=False), Report(None, {})
            run_part(part, self.host(gpu), 600, report)
            self.assertEqual([row["verdict"] for row in report.rows], [verdict])

    def test_the_decode_row_has_the_pass_mark(self) -> None:
        [check] = select_parts(["bench-serving"], [], rehearsal=False)[0].checks
        for share, verdict in ((0.84, Verdict.BELOW_GOAL), (0.86, Verdict.PASSED)):
            row = {"figures": {"llmc": {"value": 1}}, "unit": "s", "limit": {"share": share}}
            rows = [row | {"name": name} for name in check.benchmark_rows]
            self.host().rows_file.write_text(json.dumps({"rows": rows}))
            with (
                patch.object(Host, "require_packages"),
                patch.object(Host, "python", return_value=Done([], 0, "", "")),
            ):
                self.assertIs(attempt(check, self.host(), False).verdict, verdict)

    def judged(self, judgement: Json, status: int = 0) -> tuple[Outcome, int]:
        """Also returns how often llmc trained."""
        [check] = select_parts([], ["gpt2 train step"], rehearsal=False)[0].checks
        plan = [{"commands": [{"kernels": ["warpgroup_matmul", "head_matmul"]}]}]

        def script(path: str, *words: object, patience: float) -> Done:
            self.assertEqual(patience, 120)
            return Done([path], status * ("judge" in path), json.dumps(judgement), "")

        with (
            patch.object(Host, "require_packages"),
            patch.object(Host, "python", side_effect=script),
            patch.object(Host, "llmc", return_value=[{"loss": 1, "train_step": plan}]) as llmc,
        ):
            outcome = attempt(check, self.host(), False)
        return outcome, sum(call.args[0] == "train" for call in llmc.call_args_list)

    def test_a_judge_s_numbers_are_kept_and_its_own_faults_get_no_second_run(self) -> None:
        within, over = {"error": 1, "bound": 4}, {"error": 5, "bound": 4}
        good = {"errors": {"the loss": within}, "planted": over}
        blind = good | {"planted": within}
        self.assertEqual(self.judged(good)[0].figures, {"sm_90": good, "sm_90a": good})
        for judgement, status, text, runs in (
            (good | {"errors": {"the loss": over}}, 0, "the loss is off by 5", 4),
            (blind, 0, json.dumps(blind), 2),
            (good, 1, "judge_gradients.py failed", 2),
        ):
            outcome, trained = self.judged(judgement, status)
            self.assertEqual((outcome.verdict, trained), (Verdict.FAILED, runs))
            self.assertIn(text, outcome.summary)


class Benchmark(LlmcTest):
    def test_figures_outlast_failures_of_llmc_and_of_peers(self) -> None:
        tools, rows = self.scratch / "tools/benchmarks", self.scratch / "rows.json"
        shutil.copytree(ROOT / "tools/benchmarks", tools)
        limits = {"hardware": "A fake", "read_rate": 10, "matrix_rate": 10}
        (tools / "peers/gpu_limits.py").write_text(
            f"import protocol; protocol.serve(lambda: ('limits', lambda: {limits}))"
        )
        # It needs llmc's figures to exist before it starts, and its second answer is no JSON.
        (tools / "peers/pytorch_gpu_serving.py").write_text(
            f"assert 'decode-8b' in open({str(rows)!r}).read()\n"
            """print('{"name": "peer"}', flush=True); input()\n"""
            """print('{"tokens_per_s": 2}', flush=True); input(); print('nonsense')"""
        )
        names = ["decode-qwen", "decode-8b-int8", "decode-8b"]
        (self.scratch / "benchmark-artifacts").mkdir()
        for model in ("qwen3-0.6b", "llama-3.1-8b-int8", "llama-3.1-8b"):
            (self.scratch / f"benchmark-artifacts/{model}-sm_90.llmc").touch()
        report = {"decode_tokens_per_s": 3, "decode_bandwidth": 5, "read_bandwidth": None}
        write_program(
            self.scratch / "bin/llmc-run",
            f"""case "$2" in *qwen3-0.6b*) echo '{{"decode_tokens_per_s": null}}'; exit;;
            *8b-int8*) mkdir "$2.once" || exit 1;; esac; echo '{json.dumps(report)}'""",
        )
        command = [sys.executable, "-B", str(tools / "gpu.py"), *names, "--json", str(rows)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 1, done.stderr)
        for text in ("qwen was not measured", "int8 was cut short", "8b goes without peer"):
            self.assertIn(text, done.stderr)
        recorded = json.loads(rows.read_text())["rows"]
        rounds = [
            {name: each["rounds"] for name, each in row["figures"].items()} for row in recorded
        ]
        self.assertEqual(rounds, [{"llmc": [3]}, {"llmc": [3, 3, 3], "peer": [2]}])
        self.assertEqual(recorded[-1]["limit"]["share"], 0.5)
