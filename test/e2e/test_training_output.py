"""A run survives interruption, and never destroys what it was not asked to."""

import json
import os
import signal
import subprocess
from pathlib import Path

from harness import BIN, Fixture, Word
from training_harness import LLAMA, TrainingTest, losses

ENDLESS = ("--steps", 1_000_000)


def contents(folder: Path) -> dict[Path, bytes]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


class Output(TrainingTest):
    def saved_step(self) -> int:
        return int(json.loads((self.output / "training_state/run.json").read_text())["step"])

    def stop(self, words: list[Word], how: signal.Signals) -> int:
        """Sends the signal once step 5 is done, and returns the last step that was printed."""
        command = [str(word) for word in (BIN / "llmc", *words, *ENDLESS, "--json")]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
            assert run.stdout
            lines = [run.stdout.readline() for _ in range(5)]
            run.send_signal(how)
            lines += run.stdout.readlines()
        self.assertEqual(run.returncode, -how)
        return len(lines)

    def assert_resumes_exactly(self, words: list[Word]) -> None:
        saved = self.saved_step()
        resumed = self.lines(*words, "--steps", saved + 4, "--resume")
        self.assertEqual(resumed[0]["step"], saved + 1)
        result = contents(self.output)
        unbroken = self.lines(*words, "--steps", saved + 4, "--overwrite")
        self.assertEqual(losses(resumed), losses(unbroken)[saved:])
        self.assertEqual(result, contents(self.output))
        self.assertEqual(list(self.scratch.glob("*.partial")), [])

    def test_resuming_after_a_kill_gives_the_unbroken_run(self) -> None:
        for kind, dtype in (("full", "f32"), ("full", "bf16"), ("lora", "bf16")):
            with self.subTest(kind=kind, dtype=dtype):
                self.output = self.scratch / f"{kind}-{dtype}"
                artifact = self.compile_for(kind, Fixture("gpt2"), dtype=dtype)
                words = self.command(artifact, "--lr", 3e-3, "--batch", 3, "--warmup-steps", 7)
                self.stop([*words, "--save-every", 2], signal.SIGKILL)
                self.assert_resumes_exactly(words)

    def test_resuming_after_a_kill_draws_the_same_dropout(self) -> None:
        model = self.copy(Fixture("gpt2"))
        self.edit_json(model / "config.json", attn_pdrop=0.2, embd_pdrop=0.1, resid_pdrop=0.1)
        for kind, *flags in ("full",), ("lora", "--lora-dropout", "0.3", "--recompute", "full"):
            with self.subTest(kind=kind):
                self.output = self.scratch / kind
                words = self.command(self.compile(model, "--train", kind, *flags), "--batch", 3)
                self.stop([*words, "--save-every", 2], signal.SIGKILL)
                self.assert_refused(["dropout", "0.2"], *words, "--resume", "--no-dropout")
                self.assert_resumes_exactly(words)

    def test_ctrl_c_saves_the_last_step(self) -> None:
        words = self.command(self.compile_for("lora", LLAMA), "--lr", 3e-3)
        self.assertEqual(self.stop(words, signal.SIGINT), self.saved_step())
        self.assert_resumes_exactly(words)

    def test_resuming_refuses_another_run_and_keeps_the_users_files(self) -> None:
        artifact = self.compile_for("lora", LLAMA)
        words = self.command(artifact, "--resume")
        # What a run that was killed in its first save leaves. On this host its number is taken.
        unfinished = self.scratch / "tuned.1-0.partial"
        unfinished.mkdir()
        self.assertEqual(len(self.lines(*words, "--steps", 2)), 2, "there was nothing to resume")
        self.assertFalse(unfinished.exists())
        (self.output / "notes.txt").write_text("mine")
        before = contents(self.output)
        for flag, value in (("--lr", 0.5), ("--batch", 3), ("--seed", 9), ("--lora-alpha", 7)):
            self.assert_refused(["tuned", flag, str(value)], *words, flag, value)
        self.assert_refused(["--schedule", "constant", "cosine"], *words, "--schedule", "cosine")
        self.assert_refused(["step 2", "last of 1"], *words, "--steps", 1)
        self.assertEqual(self.lines(*words, "--steps", 2), [])
        self.requests([[1, 2, 3]])
        self.assert_refused(["the data", "10 rows", "1 rows", "--new-data"], *words)
        self.assertEqual(contents(self.output), before)
        self.llmc(*self.command(artifact, "--resume", "--steps", 3))
        self.assertEqual((self.saved_step(), (self.output / "notes.txt").read_text()), (3, "mine"))

    def test_new_data_keeps_the_step_and_the_optimizers_state(self) -> None:
        artifact = self.compile_for("lora", LLAMA)
        row = [1, 2, 3, 4]

        def words(rows: int, *flags: Word) -> list[Word]:
            data = self.requests([row] * rows)
            return ["train", artifact, "--data", data, "-o", self.output, "--batch", 1, *flags]

        # One row and two copies of it are other data with the same losses.
        unbroken = losses(self.lines(*words(1, "--steps", 5)))
        self.llmc(*words(1, "--steps", 2, "--overwrite"))
        self.assert_refused(["--seed"], *words(2, "--resume", "--new-data", "--seed", 1))
        self.assert_refused(["--epochs"], *words(2, "--steps", 2, "--resume", "--new-data"))
        resumed = self.lines(*words(2, "--steps", 4, "--resume", "--new-data"))
        resumed += self.lines(*words(2, "--steps", 5, "--resume"))
        self.assertEqual(losses(resumed), unbroken[2:])

    def test_a_save_keeps_the_users_links_and_pipes(self) -> None:
        words = self.command(self.compile_for("lora", LLAMA), "--resume")
        self.llmc(*words, "--steps", 1)
        (self.output / "logs").mkdir()
        (self.output / "logs/latest").symlink_to("gone")
        self.llmc(*words, "--steps", 2)
        os.mkfifo(self.output / "logs/pipe")
        self.llmc(*words, "--steps", 3)
        self.assertEqual(self.saved_step(), 3)
        self.assertEqual((self.output / "logs/latest").readlink(), Path("gone"))
        self.assertTrue((self.output / "logs/pipe").is_fifo())

    def test_a_mount_point_is_refused_before_the_first_step(self) -> None:
        self.output.mkdir()
        mount = 'mount -t tmpfs volume "$0" && exec "$@"'
        mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(self.output)]
        if subprocess.run([*mounted, "true"], capture_output=True, check=False).returncode:
            self.skipTest("this user cannot mount in a namespace of their own")
        words = [BIN / "llmc", *self.command(self.compile_for("lora", LLAMA), "--json")]
        done = subprocess.run(
            [*mounted, *map(str, words)], capture_output=True, text=True, check=False
        )
        self.assertEqual((done.returncode, done.stdout), (1, ""))
        self.assertIn("tuned is a mount point", done.stderr)

    def test_a_later_releases_save_is_not_misread(self) -> None:
        words = self.command(self.compile_for("lora", LLAMA), "--resume")
        self.llmc(*words, "--steps", 1)
        record = self.output / "training_state/run.json"
        run = json.loads(record.read_text())["run"]
        self.edit_json(record, run=run | {"--beta1": "0.8"})
        self.assert_refused(["--beta1 was 0.8 and is now not set"], *words)
        self.edit_json(record, run={name: run[name] for name in run if name != "--seed"})
        self.assert_refused(["--seed was not set"], *words)
        self.edit_json(record, run=run, format=2)
        self.assert_refused(["run.json", "format version 2", "upgrade"], *words)

    def test_resuming_an_adapter_refuses_other_base_weights_but_not_moved_ones(self) -> None:
        artifact, moved = self.compile_for("lora", LLAMA), self.copy(LLAMA)
        self.llmc(*self.command(artifact, "--steps", 1, "--batch", 3))
        words = self.command(artifact, "--resume", "--weights", moved)
        self.assertEqual(len(self.lines(*words, "--steps", 2)), 1)
        random = self.command(artifact, "--resume", "--random-weights")
        self.assert_refused(["base model", "random weights"], *random)
        stored = bytearray((moved / "model.safetensors").read_bytes())
        stored[-2] ^= 1
        (moved / "model.safetensors").write_bytes(stored)
        self.assert_refused(["tuned", "the base model was", "is now"], *words)

    def test_a_model_without_a_folder_is_saved_with_its_config(self) -> None:
        config = json.loads((LLAMA.folder / "config.json").read_text())
        lone = self.scratch / "lone.json"
        lone.write_text(json.dumps(config), encoding="utf-8-sig")
        self.llmc("import", lone, "-o", "lone.mlir")
        lone.unlink()
        artifact = self.compile("lone.mlir", "--train", "full", "--random-weights")
        self.llmc(*self.command(artifact, "--steps", 1))
        saved = json.loads((self.output / "config.json").read_text())
        self.assertEqual(saved, config | {"dtype": "float32"})
        score = ("--input", self.requests([[1, 2, 3]]))
        self.assertEqual(
            self.lines("score", self.compile(self.output, name="saved.llmc"), *score),
            self.lines("score", artifact, "--weights", self.output, *score),
        )

    def test_a_loss_that_is_not_finite_leaves_the_last_good_save(self) -> None:
        artifact = self.compile_for("full", LLAMA)
        # The first step of a warm-up changes nothing, and the second ruins the weights.
        words = self.command(artifact, "--lr", 1e38, "--warmup-steps", 1, "--weight-decay", 1e3)
        self.assert_refused(["not finite", "step 3", "nothing was saved"], *words)
        self.assertFalse(self.output.exists())
        self.assert_refused(["not finite", "tuned keeps step 1"], *words, "--save-every", 1)
        self.assert_scores(self.compile(self.output, name="saved.llmc"), LLAMA)

    def test_nothing_is_overwritten_unasked_and_the_base_never(self) -> None:
        base = self.copy(LLAMA, "models/base")
        artifact = self.compile(base, "--train", "full")
        self.llmc(*self.command(artifact))
        (self.scratch / "link").symlink_to(base)
        (self.scratch / "letters").mkdir()
        (self.scratch / "letters/dear.txt").write_text("mine")
        before = contents(self.scratch)
        self.assert_refused(["tuned", "--overwrite", "--resume"], *self.command(artifact))
        for name, cause in (
            ("models/base/", "base checkpoint"),
            ("link", "base checkpoint"),
            ("models", "this run needs"),
            ("letters", "never replaced"),
            ("letters/dear.txt", "is a file"),
            ("letters/dear.txt/below", "cannot create"),
        ):
            self.output = self.scratch / name
            self.assert_refused([name.rstrip("/"), cause], *self.command(artifact, "--overwrite"))
        self.assertEqual(contents(self.scratch), before)

    def test_bad_settings(self) -> None:
        artifact = self.compile_for("full", LLAMA)
        for flag, value in (
            ("--lr", "nan"),
            ("--weight-decay", "-1"),
            ("--steps", "0"),
            ("--eval-fraction", "0.99"),
            ("--schedule", "cyclic"),
            ("--seq-len", "33"),
        ):
            self.assert_refused([flag, value], *self.command(artifact, f"{flag}={value}"))
        self.assert_refused(["--train lora"], *self.command(artifact, "--lora-alpha", 4))
        self.assert_refused(
            ["plain.llmc", "--train"], *self.command(self.compile(LLAMA, name="plain.llmc"))
        )
        self.assertFalse(self.output.exists())
