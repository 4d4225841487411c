"""Weights load only into the model that they belong to, and are saved as the one that trained."""

import json
import shutil
from pathlib import Path

from harness import EXAMPLE, Fixture, Json, Word
from training_harness import LLAMA, TrainingTest

PLAIN = Fixture("adapters/llama-plain")
MATHS = "the model's maths"


class IdentityTest(TrainingTest):
    def variant(self, name: str, **changes: object) -> Path:
        folder = self.copy(LLAMA, name)
        self.edit_json(folder / "config.json", **changes)
        return folder

    def edited(self, source: Path, old: str, new: str) -> Path:
        text = self.llmc("import", source)
        self.assertIn(old, text)
        path = self.scratch / "edited.mlir"
        path.write_text(text.replace(old, new))
        return path

    def scoring(self, artifact: Path, *flags: Word) -> list[Word]:
        return ["score", artifact, "--input", self.requests([[1, 2, 3, 4]]), *flags]

    def scores(self, artifact: Path, *flags: Word) -> list[Json]:
        return self.lines(*self.scoring(artifact, *flags))


class Loading(IdentityTest):
    def test_a_config_that_asks_for_other_maths_is_refused(self) -> None:
        own, other = self.copy(LLAMA), self.variant("other", rms_norm_eps=0.5)
        self.llmc("import", own, "-o", "model.mlir")
        artifact = self.compile("model.mlir")
        causes = ["config.json", '"rms_norm_eps" is 0.5 and was 0.001']
        for weights in (other, other / "model.safetensors"):
            self.assert_refused(causes, *self.scoring(artifact, "--weights", weights))
            self.assert_refused(causes, "compile", own, "--target", "cpu", "--weights", weights)
        shutil.copy(other / "config.json", own)
        self.assert_refused(causes, *self.scoring(artifact))
        self.assert_refused(causes, "compile", "model.mlir", "--target", "cpu")
        self.assert_refused(causes, "merge", artifact, "--adapter", PLAIN.folder, "-o", "merged")
        self.assertEqual(len(self.scores(artifact, "--random-weights")), 1)

    def test_another_spelling_loads_and_resumes_on_any_mesh(self) -> None:
        rope = json.loads((LLAMA.folder / "config.json").read_text())["rope_parameters"]
        theta = rope.pop("rope_theta")
        spelling = {"rope_parameters": None, "rope_scaling": rope, "rope_theta": theta}
        other = self.variant("other", dtype="float16", max_position_embeddings=99, **spelling)
        artifact = self.compile(LLAMA, "--train", "full")
        self.assert_scores(artifact, LLAMA, "--weights", other)
        self.llmc(*self.command(artifact, "--steps", 1))
        # Saves hold this number, so a later release must find it again.
        record = json.loads((self.output / "training_state/run.json").read_text())
        self.assertEqual(record["run"][MATHS], "that with hash 1d9ac1af704d1108")
        artifact = self.compile(other, "--train", "full", "--mesh", "model=2", "--no-fusion")
        self.assertEqual(len(self.lines(*self.command(artifact, "--steps", 2, "--resume"))), 1)

    def test_resuming_another_model_is_refused(self) -> None:
        other = self.variant("other", hidden_act="relu")
        for kind in ("lora", "full"):
            self.output = self.scratch / kind
            self.llmc(*self.command(self.compile(LLAMA, "--train", kind), "--steps", 1))
            words = self.command(self.compile(other, "--train", kind), "--steps", 2, "--resume")
            self.assert_refused(["cannot resume", MATHS], *words)
        record = self.output / "training_state/run.json"
        run = json.loads(record.read_text())["run"]
        self.edit_json(record, run={name: run[name] for name in run if name != MATHS})
        self.assert_refused(["cannot resume", "hidden_act"], *words)


class Saving(IdentityTest):
    def silu_from_relu(self, *flags: Word) -> tuple[Path, Path]:
        """A checkpoint whose config says ReLU, and its module edited into the fixture's model."""
        base = self.variant("base", hidden_act="relu", eos_token_id=7)
        return base, self.compile(self.edited(base, "relu", "silu"), *flags)

    def test_an_edited_model_runs_on_its_checkpoint_and_is_saved_as_itself(self) -> None:
        base, artifact = self.silu_from_relu("--train", "full")
        self.assert_scores(artifact, LLAMA)
        self.assert_follows("full", LLAMA, self.follow_recipe(artifact, "full", LLAMA))
        self.assertFalse((self.output / "config.json").exists())
        generation = json.loads((self.output / "generation_config.json").read_text())
        self.assertEqual(generation["eos_token_id"], 7)

        moved = self.output.rename(self.scratch / "moved")
        trained = self.scores(artifact, "--weights", moved)
        self.assertNotEqual(trained, self.scores(artifact))
        self.assertEqual(self.scores(self.compile(moved, name="saved.llmc")), trained)
        causes = ["moved was trained as another model"]
        self.assert_refused(causes, *self.scoring(self.compile(base), "--weights", moved))
        self.assert_refused(causes, "compile", base, "--target", "cpu", "--weights", moved)
        again = self.compile(self.edited(moved, "silu", "gelu_erf"))
        self.assertNotEqual(self.scores(again), trained)

    def test_an_edited_model_keeps_the_tokenizer_that_its_config_chose(self) -> None:
        base, artifact = self.silu_from_relu()
        self.edit_json(base / "config.json", tokenizer_class="NoSuchTokenizer")
        self.llmc("merge", artifact, "--adapter", PLAIN.folder, "-o", "merged")
        for weights in (base, "merged"):
            words = ("run", artifact, "--weights", weights, "--prompt", "the cat")
            self.assert_refused(["NoSuchTokenizer"], *words)

    def test_merging_keeps_an_edited_model(self) -> None:
        _, artifact = self.silu_from_relu()
        words = ("merge", artifact, "--adapter", PLAIN.folder, "-o", "merged", "--dtype", "f32")
        self.llmc(*words)
        self.llmc(*words, "--overwrite")
        self.assertFalse((self.scratch / "merged/config.json").exists())
        self.assert_scores(self.compile("merged"), PLAIN)
        self.output = self.scratch / "merged"
        words_to_train = self.command(self.compile(LLAMA, "--train", "lora"), "--steps", 1)
        self.assert_refused(["--overwrite"], *words_to_train)
        self.llmc(*words_to_train, "--overwrite")

    def test_an_adapter_of_an_edited_model_brings_it_along(self) -> None:
        base, artifact = self.silu_from_relu("--train", "lora")
        self.llmc(*self.command(artifact, "--steps", 2, "--lr", 0.01))
        trained = self.lines(*self.scoring(artifact, "--adapter", self.output), program="llmc-run")
        self.llmc("merge", base, "--adapter", self.output, "-o", "merged", "--dtype", "f32")
        self.assertEqual(self.scores(self.compile("merged")), trained)
        words = self.scoring(self.compile(base), "--adapter", self.output)
        self.assert_refused(["tuned was trained as another model"], *words)

    def test_a_hand_written_model_is_saved_as_itself(self) -> None:
        artifact = self.compile(EXAMPLE, "--train", "full", "--random-weights")
        self.llmc(*self.command(artifact, "--steps", 1))
        trained = self.scores(artifact, "--weights", self.output)
        self.assertEqual(self.scores(self.compile(self.output)), trained)

    def test_names_and_scopes_are_no_edit_and_a_changed_config_is_not_saved(self) -> None:
        base = self.copy(LLAMA)
        module = self.edited(base, 'scope = "mlp"', 'scope = "ffn"')
        module.write_text(module.read_text().replace("@block", "@other"))
        artifact = self.compile(module, "--train", "full", "--random-weights")
        self.edit_json(base / "config.json", hidden_act="relu")
        self.llmc(*self.command(artifact, "--steps", 1))
        self.assertFalse((self.output / "model.mlir").exists())
        self.assertEqual(
            json.loads((self.output / "config.json").read_text())["hidden_act"], "silu"
        )

    def test_a_later_save_drops_a_config_that_was_left_beside_the_module(self) -> None:
        base, artifact = self.silu_from_relu("--train", "full")
        self.llmc(*self.command(artifact, "--steps", 1))
        shutil.copy(base / "config.json", self.output)
        self.llmc(*self.command(artifact, "--steps", 2, "--resume"))
        self.assertFalse((self.output / "config.json").exists())
