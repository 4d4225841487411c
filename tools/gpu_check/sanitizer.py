"""Kernel tests and whole models again, under NVIDIA's compute-sanitizer."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from gpu_check.gtest import GoogleTests
from gpu_check.host import CUDA_HOME, LLMC_RUN, Host, Word
from gpu_check.model import Check, Outcome, Skipped, Verdict, counted
from gpu_check.parity import Case, read_answers
from gpu_check.trials import try_models

# What it prints where the driver gives it no access, as in some sandboxes.
REFUSALS = ("Device not supported", "debugging features are disabled")
# NVIDIA documents false reports in cuBLASLt's kernels. Each has one of these in its mangled name,
# so none of llmc's may.
LIBRARY_KERNELS = ("cublas", "cutlass", "nvjet", "xmma", "gemm", "gemv", "splitKreduce")


def launcher(host: Host, tool: str) -> list[Word]:
    places = f"{os.environ.get('PATH', '')}:{CUDA_HOME / 'bin'}"
    program = shutil.which("compute-sanitizer", path=places)
    if not program:
        raise Skipped("compute-sanitizer is not installed")
    # The runtime handles the driver's error codes itself, and some tests provoke them.
    words: list[Word] = [program, "--tool", tool, "--error-exitcode", 99]
    words += ["--report-api-errors", "no"]
    for text in LIBRARY_KERNELS:
        words += ["--kernel-name-exclude", f"kernel_substring={text}"]
    return words


def skip_if_refused(host: Host, outcome: Outcome) -> None:
    if host.gpu.is_standin and "before first instrumented API call" in outcome.summary:
        raise Skipped("compute-sanitizer needs the real driver")
    for refusal in REFUSALS:
        if refusal in outcome.summary:
            raise Skipped(f"compute-sanitizer refuses this device: {refusal}")


@dataclass
class SanitizedTests(Check):
    name: str
    tool: str
    tests: GoogleTests
    patience = 1 / 4

    def __post_init__(self) -> None:
        self.built_files = self.tests.built_files

    def run(self, host: Host) -> Outcome:
        outcome = replace(self.tests, launcher=launcher(host, self.tool)).run(host)
        skip_if_refused(host, outcome)
        return outcome


@dataclass
class SanitizedModels(Check):
    name: str
    tool: str
    architecture: str
    cases: Sequence[Case]
    patience = 1 / 3

    def __post_init__(self) -> None:
        self.source_folders = [case.folder for case in self.cases]
        self.artifacts = [case.artifact(self.architecture) for case in self.cases]

    def run(self, host: Host) -> Outcome:
        host.require(self.architecture)
        start = [*launcher(host, self.tool), host.root / LLMC_RUN]
        sampling: list[Word] = ["--temperature", 1, "--top-k", 12, "--top-p", "0.9", "--seed", 1]

        def sample(case: Case, host: Host) -> float:
            command = case.generation(host, self.architecture, read_answers(host, case.folder))
            words = [*start, *command, *sampling]
            return host.attempt(words).checked().status

        outcome = try_models(host, {case.name: partial(sample, case) for case in self.cases})
        skip_if_refused(host, outcome)
        if outcome.verdict is Verdict.FAILED:
            return Outcome(Verdict.FAILED, outcome.summary)
        return Outcome(Verdict.PASSED, counted(len(self.cases), "model"))
