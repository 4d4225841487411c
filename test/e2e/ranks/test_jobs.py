"""A job of several ranks starts, talks and ends like one process, whatever befalls a rank."""

import contextlib
import ipaddress
import json
import os
import shlex
import signal
import struct
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from generation.checks import LLAMA
from harness import BIN, Word

from ranks.checks import MPIRUN, RanksTest

TIMEOUT = 3
# Only keeps a broken job from hanging the test.
PATIENCE = 120
REQUEST = json.dumps({"tokens": [1, 2, 3], "max_new_tokens": 4}) + "\n"


def listeners(process: int) -> Iterator[ipaddress.IPv4Address | ipaddress.IPv6Address]:
    """The addresses of its listening TCP sockets."""
    opened = set()
    for link in Path(f"/proc/{process}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            opened.add(os.readlink(link))
    for table in Path(f"/proc/{process}/net").glob("tcp*"):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            if row[3] == "0A" and f"socket:[{row[9]}]" in opened:
                words = struct.iter_unpack("4s", bytes.fromhex(row[1].partition(":")[0]))
                address = ipaddress.ip_address(b"".join(word[::-1] for (word,) in words))
                yield getattr(address, "ipv4_mapped", None) or address


class Jobs(RanksTest):
    def setUp(self) -> None:
        super().setUp()
        self.artifact = self.compile(LLAMA, "--mesh", "batch=2,model=2")
        self.mark = f"LLMC_TEST_JOB={self.scratch}".encode()
        self.environment |= {"LLMC_TEST_JOB": str(self.scratch)}

    def processes(self) -> dict[int, list[bytes]]:
        """Those of this test that are alive, with their environments."""
        found = {}
        for path in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if self.mark in (variables := path.read_bytes().split(b"\0")):
                    found[int(path.parent.name)] = variables
        return found

    def rank(self, number: int) -> int:
        variable = b"OMPI_COMM_WORLD_RANK=%d" % number
        [process] = (pid for pid, variables in self.processes().items() if variable in variables)
        return process

    @contextlib.contextmanager
    def running(self, *words: Word) -> Iterator[subprocess.Popen[str]]:
        """From its first line of output on."""
        with self.start(*words, "--json") as job:
            try:
                assert job.stdout
                self.assertTrue(job.stdout.readline())
                yield job
            finally:
                for process in self.processes():
                    os.kill(process, signal.SIGKILL)

    def generating(self) -> contextlib.AbstractContextManager[subprocess.Popen[str]]:
        requests = self.requests([[1, 2, 3]] * 100_000)
        return self.running("run", self.artifact, "--input", requests, "--max-new-tokens", 4)

    def assert_ends(self, job: subprocess.Popen[str], error: str) -> None:
        errors = job.communicate(timeout=PATIENCE)[1]
        self.assertEqual(job.returncode, 1, errors)
        self.assertRegex(errors, f"\\Aerror: {error}.*\n\\Z")
        self.assertFalse(self.processes())

    def shell(self, command: str) -> subprocess.CompletedProcess[str]:
        """`$run` in the command starts a run of the artifact."""
        words = shlex.join([str(BIN / "llmc-run"), "run", str(self.artifact), "--json"])
        return subprocess.run(
            ["bash", "-o", "pipefail", "-c", command.replace("$run", words)],
            cwd=self.scratch,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )

    def test_pipes_and_arguments_reach_the_first_rank(self) -> None:
        many = self.requests([[1, 2, 3]] * 3000).name
        done = self.shell(f"$run --input <(cat {many}) --max-new-tokens 1 | head -n 2")
        self.assertEqual((done.returncode, done.stderr, done.stdout.count("\n")), (0, "", 2))
        # mpirun has meanings of its own for these.
        prompts = [word for text in (":", "+a", "--mca") for word in ("--prompt", text)]
        run = ("--max-new-tokens", 3, *prompts)
        sharded = self.lines("run", self.artifact, *run)
        self.assertEqual(sharded, self.lines("run", self.compile(LLAMA, name="one.llmc"), *run))

    def test_an_error_is_printed_once(self) -> None:
        for flags, error in (
            ("--input missing.jsonl", "missing.jsonl: No such file"),  # On the first rank alone.
            ("--prompt a --weights missing", "missing"),  # On all.
        ):
            done = self.shell(f"$run {flags}")
            self.assertEqual(done.returncode, 1)
            self.assertRegex(done.stderr, f"\\Aerror: .*{error}.*\n\\Z")
        self.assertRegex(self.shell("PATH=. $run --prompt a").stderr, r"\Aerror: .*no mpirun.*\n\Z")
        done = self.shell("LLMC_RANK_TIMEOUT=soon $run --prompt a")
        self.assertRegex(done.stderr, r"\Aerror: .*LLMC_RANK_TIMEOUT is 'soon'.*\n\Z")
        self.assertFalse(self.processes())

    def test_it_joins_the_ranks_of_mpirun(self) -> None:
        mpirun = f"{MPIRUN} --allow-run-as-root --oversubscribe --mca plm_rsh_agent false"
        done = self.shell(f"echo '{REQUEST}' | {mpirun} -np 4 $run --input -")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual(done.stdout, self.shell(f"echo '{REQUEST}' | $run --input -").stdout)

        done = self.shell(f"{mpirun} -np 3 $run --prompt a")
        self.assertEqual(done.returncode, 1)
        self.assertEqual(done.stderr.count("has 4 ranks, but mpirun started 3"), 1, done.stderr)

        done = self.shell(f"{mpirun} -np 3 $run --prompt a : -np 1 $run --prompt a --weights gone")
        self.assertEqual(done.returncode, 1)
        self.assertRegex(done.stderr, "error: rank 3: .*gone")

        other = self.compile(LLAMA, "--mesh", "batch=4", name="other.llmc").name
        stale = shlex.join([str(BIN / "llmc-run"), "run", other, "--prompt", "a"])
        done = self.shell(f"{mpirun} -np 3 $run --prompt a : -np 1 {stale}")
        self.assertIn("rank 3: its artifact differs from rank 0's", done.stderr)

    def test_in_slurm(self) -> None:
        job = "SLURM_JOB_ID=1 SLURM_JOBID=1 SLURM_NODELIST=a SLURM_TASKS_PER_NODE=1 SLURM_PROCID=0"
        done = self.shell(f"{job} SLURM_STEP_NUM_TASKS=1 $run --prompt a")
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        done = self.shell(f"{job} SLURM_STEP_NUM_TASKS=4 $run --prompt a")
        self.assertRegex(done.stderr, r"\Aerror: .*add --mpi=pmix\n\Z")

    def test_a_rank_that_is_killed(self) -> None:
        for number in (0, 3):
            with self.generating() as job:
                os.kill(self.rank(number), signal.SIGKILL)
                self.assert_ends(job, f"rank {number} .* was killed by signal 9")

    def test_the_first_to_die_is_named_when_all_are_dead_before_the_command_runs(self) -> None:
        for number in range(4):
            with self.generating() as job:
                job.send_signal(signal.SIGSTOP)
                os.kill(self.rank(number), signal.SIGKILL)
                deadline = time.monotonic() + PATIENCE
                while len(self.processes()) > 1 and time.monotonic() < deadline:
                    time.sleep(0.1)
                job.send_signal(signal.SIGCONT)
                self.assert_ends(job, f"rank {number} .* was killed by signal 9")

    def wrap_mpirun(self, script: str) -> None:
        wrapper = self.scratch / "mpirun.openmpi"
        wrapper.write_text(f"#!/bin/bash\n{script}\n")
        wrapper.chmod(0o755)
        self.environment |= {"PATH": f"{self.scratch}:{os.environ['PATH']}"}

    def test_a_rank_that_dies_before_it_reports_is_named(self) -> None:
        # llmc gives mpirun 8 arguments before the command.
        rank = '[ $OMPI_COMM_WORLD_RANK = 2 ] && sleep 1 && kill -9 $$; exec "$@"'
        self.wrap_mpirun(f'exec {MPIRUN} "${{@:1:8}}" sh -c {shlex.quote(rank)} sh "${{@:9}}"')
        with self.start("run", self.artifact, "--prompt", "a") as job:
            self.assert_ends(job, "rank 2 was killed by signal 9")

    def test_it_listens_on_loopback_alone(self) -> None:
        plain = self.environment
        for settings in ({}, {"OMPI_MCA_btl": "self,tcp", "OMPI_MCA_oob_tcp_if_exclude": "lo"}):
            self.environment = plain | settings
            with self.generating():
                addresses = [each for process in self.processes() for each in listeners(process)]
            self.assertTrue(addresses)
            self.assertEqual([each for each in addresses if not each.is_loopback], [])

    def test_an_mpirun_that_cannot_be_kept_to_loopback_is_refused(self) -> None:
        self.wrap_mpirun(f'LD_PRELOAD= exec {MPIRUN} "$@"')
        with self.start("run", self.artifact, "--prompt", "a") as job:
            self.assert_ends(job, "mpirun .* listens beyond loopback")

    def test_a_rank_that_stalls(self) -> None:
        self.environment |= {"LLMC_RANK_TIMEOUT": str(TIMEOUT)}
        for number in (0, 2):
            with self.generating() as job:
                os.kill(self.rank(number), signal.SIGSTOP)
                self.assert_ends(job, f"rank {number} has stalled .* {TIMEOUT} s")

    def test_waiting_for_a_person_is_no_stall(self) -> None:
        self.environment |= {"LLMC_RANK_TIMEOUT": str(TIMEOUT)}
        with self.start("run", self.artifact, "--input", "-", "--json") as job:
            assert job.stdin and job.stdout
            print(REQUEST, file=job.stdin, flush=True)
            first = job.stdout.readline()
            time.sleep(TIMEOUT + 2)
            self.assertEqual(job.communicate(REQUEST, timeout=PATIENCE), (first, ""))
        self.assertEqual(job.returncode, 0)

    def test_a_signal_to_the_command_ends_all(self) -> None:
        for number in (signal.SIGINT, signal.SIGKILL):
            with self.generating() as job:
                job.send_signal(number)
                self.assertEqual(job.communicate(timeout=PATIENCE)[1], "")
                self.assertEqual(job.returncode, -number)
                # A command that is killed cannot wait for mpirun to go.
                deadline = time.monotonic() + PATIENCE * (number == signal.SIGKILL)
                while self.processes() and time.monotonic() < deadline:
                    time.sleep(0.1)
                self.assertFalse(self.processes())

    def test_an_interrupt_lets_training_save(self) -> None:
        artifact = self.compile(LLAMA, "--mesh", "batch=2", "--train", "lora", name="train.llmc")
        data, output = self.requests([[1, 2, 3, 4]] * 8), self.scratch / "tuned"
        with self.running("train", artifact, "--data", data, "-o", output, "--steps", 10**6) as job:
            job.send_signal(signal.SIGINT)
            self.assertIn("add --resume to go on", job.communicate(timeout=PATIENCE)[1])
            self.assertEqual(job.returncode, -signal.SIGINT)
            self.assertFalse(self.processes())
        self.assertTrue((output / "adapter_model.safetensors").exists())
