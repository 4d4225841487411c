"""What replaces an output is open to the same people, and only one run writes it at a time."""

import contextlib
import errno
import os
import shutil
import signal
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import BIN, Fixture, Word
from training_harness import LLAMA, TrainingTest

ADAPTER = Fixture("adapters/llama-plain")
NOBODY = 65534
ACL = "system.posix_acl_access"


def access(folder: Path) -> dict[Path, tuple[str, int, int]]:
    found = {path: path.stat() for path in (folder, *folder.rglob("*"))}
    return {path: (oct(its.st_mode), its.st_uid, its.st_gid) for path, its in found.items()}


def other_group() -> int:
    """One that this user can give a file to, and that a new file would not have if possible."""
    return NOBODY if os.geteuid() == 0 else max(os.getgroups(), default=os.getegid())


class OutputTest(TrainingTest):
    def setUp(self) -> None:
        super().setUp()
        self.addCleanup(os.umask, os.umask(0o022))

    def merge(self, output: Path) -> list[Word]:
        return ["merge", LLAMA.folder, "--adapter", ADAPTER.folder, "-o", output, "--overwrite"]

    @contextlib.contextmanager
    def training(self, *words: Word) -> Iterator[subprocess.Popen[bytes]]:
        """From its first step on, until it is killed."""
        command = [str(word) for word in (BIN / "llmc", *words, "--steps", 10**6, "--json")]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
            try:
                assert run.stdout
                self.assertTrue(run.stdout.readline())
                yield run
            finally:
                run.kill()


class Permissions(OutputTest):
    def restrict(self) -> None:
        for index, path in enumerate(sorted(access(self.output))):
            os.chown(path, -1, other_group())
            path.chmod(0o2750 if path.is_dir() else (0o600, 0o640, 0o440, 0o664)[index % 4])

    def test_a_save_keeps_modes_and_groups(self) -> None:
        words = self.command(self.compile_for("lora", LLAMA))
        self.llmc(*words, "--steps", 1)
        self.assertEqual({mode[-3:] for mode, *_ in access(self.output).values()}, {"755", "644"})
        (self.output / "logs").mkdir()
        (self.output / "logs/notes.txt").write_text("mine")
        self.restrict()
        before = access(self.output)
        self.llmc(*words, "--steps", 2, "--resume")
        self.assertEqual(access(self.output), before)
        self.llmc(*words, "--steps", 1, "--overwrite")
        kept = {path: its for path, its in before.items() if "logs" not in path.parts}
        self.assertEqual(access(self.output), kept)

    def test_new_files_inherit_the_group_and_are_as_private_as_the_old_weights(self) -> None:
        self.output.mkdir()
        self.restrict()
        self.llmc(*self.command(self.compile_for("lora", LLAMA), "--steps", 1))
        self.assertEqual({group for *_, group in access(self.output).values()}, {other_group()})
        (self.output / "adapter_model.safetensors").chmod(0o600)
        self.llmc(*self.command(self.compile_for("full", LLAMA), "--steps", 1, "--overwrite"))
        self.assertEqual((self.output / "model.safetensors").stat().st_mode & 0o777, 0o600)

    def test_a_save_is_private_while_it_is_written(self) -> None:
        self.output.mkdir(0o700)
        words = self.command(self.compile_for("lora", LLAMA), "--save-every", 1)
        modes: list[int] = []
        with self.training(*words) as run:
            assert run.stdout
            os.set_blocking(run.stdout.fileno(), False)
            while len(modes) < 50 and run.poll() is None:
                run.stdout.read()
                for staged in self.scratch.glob("tuned.*"):
                    with contextlib.suppress(FileNotFoundError):
                        modes.append(staged.stat().st_mode & 0o777)
        self.assertEqual(set(modes), {0o700})

    def test_a_merge_keeps_modes_and_groups(self) -> None:
        self.llmc(*self.merge(self.output))
        self.restrict()
        before = access(self.output)
        self.llmc(*self.merge(self.output))
        self.assertEqual(access(self.output), before)

    def test_a_file_keeps_its_mode_and_group(self) -> None:
        self.output.mkdir()
        commands: list[list[Word]] = [
            ["import", LLAMA.folder, "-o", "tuned/a.mlir"],
            ["compile", LLAMA.folder, "--target", "cpu", "-o", "tuned/a.llmc"],
            ["flops", LLAMA.folder, "-o", "tuned/a.csv"],
        ]
        for words in commands:
            self.llmc(*words)
        self.restrict()
        before = access(self.output)
        for words in commands:
            self.llmc(*words)
        self.assertEqual(access(self.output), before)

    def test_an_acl_is_kept(self) -> None:
        self.llmc(*self.merge(self.output))
        # user::rwx, user:nobody:r-x, group::---, mask::r-x, other::---. Its mode reads as 750.
        entries = ((1, 7, -1), (2, 5, NOBODY), (4, 0, -1), (16, 5, -1), (32, 0, -1))
        acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
        paths = (self.output, self.output / "model.safetensors")
        try:
            for path in paths:
                os.setxattr(path, ACL, acl)
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL):
                raise
            self.skipTest("this file system has no ACLs")
        self.llmc(*self.merge(self.output))
        self.assertEqual([os.getxattr(path, ACL) for path in paths], [acl, acl])

    def test_a_group_that_cannot_be_kept_passes_its_rights_to_no_other(self) -> None:
        if os.geteuid() != 0:
            self.skipTest("only root can give a file to a group that its owner is not in")
        shutil.copytree(BIN.parent / "lib/llmc", self.scratch / "lib/llmc")
        (self.scratch / "bin").mkdir()
        program = shutil.copy(BIN / "llmc-run", self.scratch / "bin")
        words = ["merge", self.copy(LLAMA), "--adapter", self.copy(ADAPTER, "adapter")]
        self.llmc(*self.merge(self.output))
        for path in access(self.scratch):
            os.chown(path, NOBODY, 0)
        self.output.chmod(0o550)
        command = [program, *map(str, words), "-o", str(self.output), "--overwrite"]
        subprocess.run(command, user=NOBODY, group=NOBODY, extra_groups=[], check=True)
        self.assertEqual(access(self.output)[self.output], ("0o40500", NOBODY, NOBODY))
        self.assertEqual(list(self.scratch.glob("*.partial")), [])


class Links(OutputTest):
    def test_a_link_to_nothing_yet_gets_its_target(self) -> None:
        self.output.symlink_to("disk/run")
        self.llmc(*self.command(self.compile_for("lora", LLAMA), "--steps", 1))
        self.assertTrue((self.scratch / "disk/run/adapter_model.safetensors").exists())
        (self.scratch / "a.mlir").symlink_to("disk/b.mlir")
        self.llmc("import", LLAMA.folder, "-o", "a.mlir")
        self.assertIn("transformer.model", (self.scratch / "disk/b.mlir").read_text())

    def test_a_loop_is_refused_before_the_first_step(self) -> None:
        self.output.symlink_to(self.output)
        done = self.attempt(*self.command(self.compile_for("lora", LLAMA), "--steps", 1, "--json"))
        self.assertEqual((done.returncode, done.stdout), (1, ""))
        self.assertIn("symbolic links", done.stderr)

    def test_a_file_without_a_name_is_written_in_place(self) -> None:
        with tempfile.TemporaryFile(dir=self.scratch) as file:
            command = [BIN / "llmc", "import", LLAMA.folder, "-o", f"/dev/fd/{file.fileno()}"]
            subprocess.run(list(map(str, command)), pass_fds=[file.fileno()], check=True)
            self.assertIn(b"transformer.model", file.read())


class InUse(OutputTest):
    def test_a_second_run_is_refused_until_the_first_is_gone(self) -> None:
        artifact = self.compile_for("lora", LLAMA)
        words = self.command(artifact)
        (self.scratch / "link").symlink_to(self.scratch)
        for saves, flags in ((False, ()), (True, ("--save-every", 1))):
            with self.training(*words, *flags) as run:
                assert run.stdout
                for _ in range(3):
                    run.stdout.readline()
                run.send_signal(signal.SIGSTOP)
                self.assertEqual(self.output.exists(), saves)
                for flag in ("--overwrite", "--resume"):
                    self.assert_refused(["tuned is in use"], *words, flag)
                self.assert_refused(["in use"], *self.merge(self.output))
                self.assert_refused(["in use"], *self.merge(Path("link/./tuned")))
                self.llmc(*self.merge(self.scratch / "beside"))
        self.llmc(*words, "--steps", 1, "--overwrite")
        self.assertEqual(list(self.scratch.glob(".*")), [])

    def test_a_save_that_the_lock_did_not_stop_is_not_replaced(self) -> None:
        words = self.command(self.compile_for("lora", LLAMA))
        with self.training(*words) as run:
            (self.scratch / ".tuned.llmc-lock").unlink()
            self.llmc(*words, "--steps", 1, "--lr", 0.5)
            weights = self.output / "adapter_model.safetensors"
            before = weights.read_bytes()
            run.terminate()
            run.communicate()
        self.assertEqual((run.returncode, weights.read_bytes()), (1, before))
