"""Other ways to store a fixture give its answers, and no conversion overflows in silence."""

import json
import math
import re
from pathlib import Path

from harness import Fixture, for_each
from tensor_files import Tensor, read_tensors, set_first_value, write_tensors
from training_harness import LLAMA, REFERENCE, TrainingTest

WEIGHTS, FACTORS = "model.safetensors", "adapter_model.safetensors"
PLAIN = Fixture("adapters/llama-plain")
QUERY = "model.layers.0.self_attn.q_proj"
EMBEDDING = "model.embed_tokens.weight"


def fused(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """As transformers 5 holds experts in memory."""
    result, stacks = {}, {}
    for name, tensor in tensors.items():
        name = name.replace("block_sparse_moe", "mlp")
        if found := re.fullmatch(r"(.*\.experts)\.(\d+)\.(\w+)\.weight", name):
            kind = "down_proj" if found[3] in ("w2", "down_proj") else "gate_up_proj"
            stacks.setdefault(f"{found[1]}.{kind}", []).append((int(found[2]), found[3], tensor))
        else:
            result[name] = tensor
    for name, entries in stacks.items():
        last, _, (dtype, (rows, columns), _) = max(entries)
        shape = [last + 1, rows * len(entries) // (last + 1), columns]
        result[name] = Tensor(dtype, shape, b"".join(entry[2].data for entry in sorted(entries)))
    return result


@for_each(map(Fixture, ("mixtral", "qwen3-moe")))
class FusedExperts(TrainingTest):
    def fuse(self, fixture: Fixture) -> Path:
        folder = self.copy(fixture)
        write_tensors(folder / WEIGHTS, fused(read_tensors(folder / WEIGHTS)))
        return folder

    def check_serving_training_and_saving(self, fixture: Fixture) -> None:
        folder = self.fuse(fixture)
        artifact = self.compile(folder, "--train", "full")
        self.assert_scores(artifact, fixture)
        scored = self.attempt("score", artifact, "--input", self.requests([[1, 2]]))
        self.assertNotIn("does not use", scored.stderr)
        self.assert_follows("full", fixture, self.follow_recipe(artifact, "full", fixture))
        saved = read_tensors(self.output / WEIGHTS)
        self.assertEqual(set(saved), set(read_tensors(fixture.folder / WEIGHTS)))

    def check_merging_into_one_expert(self, fixture: Fixture) -> None:
        separate = read_tensors(fixture.folder / WEIGHTS)
        name = max(name for name in separate if ".experts.1." in name)
        rows, columns = separate[name].shape
        adapter, module = self.scratch / "adapter", name.removesuffix(".weight")
        adapter.mkdir()
        (adapter / "adapter_config.json").write_text('{"peft_type": "LORA", "r": 1}')
        values = separate[name].data
        factors = {
            f"{module}.lora_A.weight": Tensor("BF16", [1, columns], values[: 2 * columns]),
            f"{module}.lora_B.weight": Tensor("BF16", [rows, 1], values[: 2 * rows]),
        }
        write_tensors(adapter / FACTORS, factors)
        self.llmc("merge", fixture.folder, "--adapter", adapter, "-o", "wanted")
        self.llmc("merge", self.fuse(fixture), "--adapter", adapter, "-o", "got")
        wanted = read_tensors(self.scratch / "wanted" / WEIGHTS)
        self.assertNotEqual(wanted[name], separate[name])
        self.assertEqual(read_tensors(self.scratch / "got" / WEIGHTS), fused(wanted))


class Forms(TrainingTest):
    def with_copies(self, adapter: Fixture) -> Path:
        """As PEFT saves it with save_embedding_layers."""
        folder = self.copy(adapter, "adapter")
        table = read_tensors(LLAMA.folder / WEIGHTS)[EMBEDDING].widened()
        copies = {f"base_model.model.{name}": table for name in (EMBEDDING, "lm_head.weight")}
        write_tensors(folder / FACTORS, read_tensors(folder / FACTORS) | copies)
        return folder

    def test_yarn_reaches_past_the_stated_positions(self) -> None:
        fixture = Fixture("llama-yarn-head64")
        config = self.copy(fixture) / "config.json"
        rope = json.loads(config.read_text())["rope_parameters"]
        self.edit_json(config, max_position_embeddings=rope["original_max_position_embeddings"])
        self.assert_scores(self.compile(config.parent), fixture)

    def test_unchanged_copies_of_tied_embeddings_serve_and_merge(self) -> None:
        adapter, artifact = self.with_copies(PLAIN), self.compile(LLAMA)
        self.assert_scores(artifact, PLAIN, "--adapter", adapter)
        self.llmc("merge", LLAMA.folder, "--adapter", adapter, "-o", "merged", "--dtype", "f32")
        self.assert_scores(artifact, PLAIN, "--weights", "merged")
        set_first_value(adapter / FACTORS, "base_model.model.lm_head.weight", 3)
        self.assert_refused(["ties"], "bench", artifact, "--adapter", adapter)

    def test_equal_copies_of_tied_embeddings_replace_the_one_matrix(self) -> None:
        adapter, changed = self.with_copies(PLAIN), self.copy(LLAMA)
        set_first_value(changed / WEIGHTS, EMBEDDING, 3)
        for name in (EMBEDDING, "lm_head.weight"):
            set_first_value(adapter / FACTORS, f"base_model.model.{name}", 3)
        score = ("score", self.compile(LLAMA), "--input", self.requests([[0, 1, 2, 0]]))
        wanted = self.lines(
            *score, "--weights", changed, "--adapter", PLAIN.folder, program="llmc-run"
        )
        self.assertEqual(self.lines(*score, "--adapter", adapter, program="llmc-run"), wanted)
        self.llmc("merge", LLAMA.folder, "--adapter", adapter, "-o", "merged", "--dtype", "f32")
        self.assertEqual(self.lines(*score, "--weights", "merged"), wanted)

    def test_one_changed_copy_of_a_tied_pair_changes_both(self) -> None:
        """PEFT saves only the one that it adapts, and loads it into the matrix that they share."""
        head = Fixture("adapters/tied-head")
        adapter, changed = self.copy(head, "adapter"), self.copy(LLAMA)
        set_first_value(changed / WEIGHTS, EMBEDDING, 3)
        set_first_value(adapter / FACTORS, "base_model.model.lm_head.base_layer.weight", 3)
        self.llmc("merge", LLAMA.folder, "--adapter", adapter, "-o", "got", "--dtype", "f32")
        self.llmc("merge", changed, "--adapter", adapter, "-o", "wanted", "--dtype", "f32")
        got, wanted = (read_tensors(self.scratch / name / WEIGHTS) for name in ("got", "wanted"))
        self.assertTrue(got[EMBEDDING] == read_tensors(changed / WEIGHTS)[EMBEDDING])
        self.assertTrue(got == wanted)

    def test_a_trained_copy_of_a_tied_head_leaves_the_embedding_alone(self) -> None:
        table = read_tensors(LLAMA.folder / WEIGHTS)[EMBEDDING].widened()
        head = table.starting_with(3)
        alone = {"lm_head.weight": head}
        # What save_embedding_layers adds.
        sides = {"lm_head.modules_to_save.weight": head, "lm_head.original_module.weight": table}
        adapter = self.copy(PLAIN, "adapter")
        self.edit_json(adapter / "adapter_config.json", modules_to_save=["lm_head"])
        merge = ("merge", LLAMA.folder, "--adapter", adapter, "--dtype", "f32", "--overwrite")
        for copies in (alone, alone | sides | {EMBEDDING: table}):
            named = {f"base_model.model.{name}": tensor for name, tensor in copies.items()}
            write_tensors(adapter / FACTORS, read_tensors(PLAIN.folder / FACTORS) | named)
            self.llmc(*merge, "-o", "merged")
            merged = read_tensors(self.scratch / "merged" / WEIGHTS)
            self.assertTrue((merged[EMBEDDING], merged["lm_head.weight"]) == (table, head))

    def test_unchanged_copies_train_unless_peft_would_train_them(self) -> None:
        adapter = self.with_copies(Fixture("training/llama"))
        artifact = self.compile_for("lora", LLAMA)
        words = self.command(artifact, "--steps", 1, "--overwrite", "--adapter")
        [got], [wanted] = (self.lines(*words, it) for it in (adapter, REFERENCE.folder / "llama"))
        self.assertEqual(got["loss"], wanted["loss"])
        self.edit_json(adapter / "adapter_config.json", modules_to_save=["lm_head"])
        self.assert_refused(["modules_to_save"], *words, adapter)

    def test_an_adapter_beside_the_weights_is_not_passed_over(self) -> None:
        folder = self.copy(LLAMA)
        for name in ("adapter_config.json", FACTORS):
            (folder / name).symlink_to(PLAIN.folder / name)
        artifact = self.compile(folder)
        self.assert_refused(["adapter_config.json", "--adapter"], "bench", artifact)
        self.assert_scores(artifact, PLAIN, "--adapter", folder)

    def test_merging_does_not_guess_whether_an_unknown_family_ties_its_head(self) -> None:
        adapter = Fixture("adapters/tied-embedding")
        base = self.copy(Fixture(adapter.expected["base"]))
        self.edit_json(base / "config.json", model_type="unknown")
        self.assert_refused(
            ["ties its head"], "merge", base, "--adapter", adapter.folder, "-o", "m"
        )

    def test_a_rewritten_config_keeps_infinity(self) -> None:
        folder = self.copy(LLAMA)
        self.edit_json(folder / "config.json", limit=[0, math.inf])
        self.llmc("merge", folder, "--adapter", PLAIN.folder, "-o", "merged", "--dtype", "f32")
        saved = json.loads((self.scratch / "merged/config.json").read_text())
        self.assertEqual((saved["dtype"], saved["limit"]), ("float32", [0, math.inf]))


class Overflow(TrainingTest):
    def test_loading_and_merging_refuse_what_the_type_cannot_hold(self) -> None:
        folder, name = self.copy(LLAMA), "model.layers.1.mlp.down_proj.weight"
        for dtype, value in (("f16", 65520), ("bf16", 3.4e38)):
            set_first_value(folder / WEIGHTS, name, value)
            causes = [name, f"too large for {dtype}", "--dtype f32"]
            self.assert_refused(causes, "bench", self.compile(folder, dtype=dtype))
            merge = ("merge", folder, "--adapter", PLAIN.folder, "-o", "merged", "--dtype", dtype)
            self.assert_refused(causes, *merge)
            self.assertFalse((self.scratch / "merged").exists())

    def test_an_adapter_may_not_take_a_weight_out_of_range(self) -> None:
        adapter, artifact = self.copy(PLAIN, "adapter"), self.compile(LLAMA, dtype="f16")
        for value, dtype in ((1e3, "f16"), (1e30, "f32")):
            for factor in "AB":
                name = f"base_model.model.{QUERY}.lora_{factor}.weight"
                set_first_value(adapter / FACTORS, name, value)
            causes = [QUERY, "adapter", f"too large for {dtype}"]
            self.assert_refused(causes, "bench", artifact, "--adapter", adapter, program="llmc-run")
