"""GoogleTest programs: the same tests that run on the stand-in for the driver."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from gpu_check.host import JOBS, Done, Host, Word
from gpu_check.model import Check, Failed, Outcome, Verdict, counted
from gpu_check.trials import diagnose

# Its own reports are written only at the end, which a hang or a crash never reaches.
START = re.compile(r"\[ RUN      \] (\S+)\n")
END = re.compile(r"\[ +(OK|SKIPPED|FAILED) +\] .* \(\d+ ms\)$", re.MULTILINE)


@dataclass
class Tally:
    passed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    failures: list[Failed] = field(default_factory=list)


def read_tests(done: Done) -> Iterator[tuple[str, str, str]]:
    """The name, verdict and output of each test that began. One that never ended has no verdict."""
    _, *pieces = START.split(done.output)
    for name, text in zip(pieces[::2], pieces[1::2], strict=True):
        end = END.search(text)
        yield (name, end[1], text[: end.start()]) if end else (name, "", text)


@dataclass
class GoogleTests(Check):
    name: str
    program: str
    selection: str = "*"
    # Most of the time goes to NVRTC and to references on the host, which processes share out.
    processes: int = JOBS
    launcher: Sequence[Word] = ()

    def __post_init__(self) -> None:
        self.built_files = [self.program]

    def run(self, host: Host) -> Outcome:
        names, tally = self.list_tests(host), Tally()
        shards = [names[index :: self.processes] for index in range(self.processes)]
        host.in_parallel(lambda shard: self.run_shard(host, shard, tally), shards)

        not_run = sorted(set(names) - {*tally.passed, *tally.skipped, *tally.failed})
        others = {"skipped": tally.skipped, "failed": tally.failed, "not run": not_run}
        counts = [f"{len(tests)} {word}" for word, tests in others.items() if tests]
        summary = ", ".join([f"{counted(len(tally.passed), 'test')} passed", *counts])
        if tally.failures:
            summary += ": " + "\n\n".join(map(str, tally.failures))
        elif not_run:
            summary += ": out of time"
        passes = tally.passed and not tally.failures and not not_run
        figures = {"passed": len(tally.passed), **others}
        return Outcome(Verdict.PASSED if passes else Verdict.FAILED, summary, figures)

    def list_tests(self, host: Host) -> list[str]:
        flags = ("--gtest_list_tests", f"--gtest_filter={self.selection}")
        names, suite = [], ""
        for line in host.attempt([host.root / self.program, *flags]).checked().output.splitlines():
            if line.startswith("  "):
                names.append(suite + line.split()[0])
            elif line:
                suite = line.split()[0]
        return [name for name in names if "DISABLED_" not in name]

    def start(self, host: Host, names: Sequence[str]) -> Done:
        """Ends at the first failure, since a fault on the GPU fails every later call."""
        words = [*self.launcher, host.root / self.program, "--gtest_fail_fast", "--gtest_color=no"]
        return host.setting(GTEST_FILTER=":".join(names)).attempt(words)

    def run_shard(self, host: Host, names: Sequence[str], tally: Tally) -> None:
        """Starts a process for the tests that remain, until none do."""
        remaining = list(names)
        while remaining and host.seconds_left > 0:
            done, count = self.start(host, remaining), len(remaining)
            for name, verdict, text in read_tests(done):
                remaining.remove(name)
                if verdict not in ("OK", "SKIPPED"):
                    self.record_failure(
                        host, name, bool(verdict), replace(done, output=text), tally
                    )
                    break
                (tally.passed if verdict == "OK" else tally.skipped).append(name)
            else:
                if done.status != 0 or len(remaining) == count:
                    tally.failures.append(Failed(f"outside any test: {done.failure()}"))
                if len(remaining) == count:
                    return

    def record_failure(self, host: Host, name: str, ended: bool, done: Done, tally: Tally) -> None:
        failure = done.failure("an assertion failed" if ended else "")
        tally.failed.append(name)
        tally.failures.append(
            diagnose(host, name, failure, lambda again: self.start(again, [name]).checked())
        )
