"""What the newer families ask of checkpoints, meshes and saves, beyond parity."""

import json
from pathlib import Path

from harness import TOLERANCE, Fixture, for_each
from score_regions import GEMMA2, write_with_regions
from tensor_files import read_tensors, write_tensors
from training_harness import REFERENCE, TrainingTest

WRAPPED, PHI = Fixture("gemma3-wrapped"), Fixture("phi3")
WEIGHTS = "model.safetensors"


NEWER = (
    *("deepseek-v3", "gemma4", "gemma4-moe", "glm4-moe", "gpt-oss", "ministral3", "olmo3"),
    *("phi3", "qwen3-next", "qwen3.5", "qwen3.5-moe"),
)


@for_each(map(Fixture, NEWER))
class Switches(TrainingTest):
    def check_on_a_mesh(self, fixture: Fixture) -> None:
        artifact = self.compile(fixture, "--mesh", "model=2")
        self.assert_scores(artifact, fixture)
        self.assert_tokens(artifact, fixture)

    def check_without_fusion(self, fixture: Fixture) -> None:
        self.assert_tokens(self.compile(fixture, "--no-fusion", "--prefill-chunk", 8), fixture)

    def check_rounds_alike_on_a_mesh_and_by_plain_loops(self, fixture: Fixture) -> None:
        plain, *others = (
            self.score_errors(self.compile(fixture, "--quantize", "int8", *flags), fixture)
            for flags in ((), ("--mesh", "model=2"), ("--no-tuned-products",))
        )
        for errors in others:
            for error, wanted in zip(errors, plain, strict=True):
                self.assertAlmostEqual(error, wanted, delta=TOLERANCE)


class ScoreRegions(TrainingTest):
    def test_generation(self) -> None:
        for flags in (), ("--mesh", "model=2"):
            artifact = self.compile(write_with_regions(self), *flags)
            self.assert_scores(artifact, GEMMA2)
            self.assert_tokens(artifact, GEMMA2)

    def test_training(self) -> None:
        artifact = self.compile(write_with_regions(self), "--train", "full", "--max-seq-len", 32)
        self.assert_follows("full", GEMMA2, self.follow_recipe(artifact, "full", GEMMA2))


class Saves(TrainingTest):
    def trained(self, fixture: Fixture, *flags: str) -> dict:
        artifact = self.compile_for("full", fixture, *flags)
        self.llmc(*self.command(artifact, "--steps", 2, "--weight-decay", 0.5, "--overwrite"))
        self.compile(self.output)
        return read_tensors(self.output / WEIGHTS)

    def test_buffers_stay_as_they_were(self) -> None:
        fsdp = ("--mesh", "batch=2", "--layout", "fsdp")
        for name, ending in ("glm4-moe", "correction_bias"), ("gemma4", "layer_scalar"):
            base = read_tensors(Fixture(name).folder / WEIGHTS)
            [buffer, *_] = (key for key in base if key.endswith(ending))
            # A bf16 is the upper half of an f32.
            wanted = base[buffer].data[-2:]
            for flags in (), fsdp, ("--placement", "cpu"):
                self.assertEqual(self.trained(Fixture(name), *flags)[buffer].data[-2:], wanted)

    def test_stacks_that_are_stored_transposed_are_saved_so(self) -> None:
        fixture = Fixture("gpt-oss")
        self.llmc(*self.command(self.compile_for("full", fixture), "--steps", 1, "--lr", 1e-12))
        self.assert_scores(self.compile(self.output), fixture)

    def test_a_multimodal_model_stays_whole(self) -> None:
        base, saved = read_tensors(WRAPPED.folder / WEIGHTS), self.trained(WRAPPED)
        self.assertEqual(len(saved), len(base))
        for name in (name for name in base if "vision_tower" in name):
            self.assertEqual(saved[name], base[name])


class Adapters(TrainingTest):
    def test_factors_for_a_vision_tower_are_passed_over(self) -> None:
        self.llmc(
            *self.command(self.compile(WRAPPED, "--train", "lora"), "--steps", 2, "--lr", 0.1)
        )
        score = ("score", self.compile(WRAPPED), "--input", self.requests([list(range(20))]))
        wanted = self.lines(*score, "--adapter", self.output)
        self.assertNotEqual(wanted, self.lines(*score))
        path = self.output / "adapter_model.safetensors"
        own = read_tensors(path)
        tower = {key.replace("language_model", "vision_tower"): own[key] for key in own}
        write_tensors(path, own | tower)
        self.assertEqual(self.lines(*score, "--adapter", self.output), wanted)

    def test_a_wrapped_qwen_is_adapted_under_the_paths_of_its_text_model(self) -> None:
        folder = self.copy(Fixture("qwen3.5"))
        text = json.loads((folder / "config.json").read_text())
        wrapped = {"model_type": "qwen3_5", "text_config": text}
        (folder / "config.json").write_text(json.dumps(wrapped))
        artifact = self.compile(folder, "--train", "lora")
        self.llmc(*self.command(artifact, "--steps", 1))
        for name in read_tensors(self.output / "adapter_model.safetensors"):
            self.assertRegex(name, r"^base_model\.model\.model\.layers\.")
        self.llmc(*self.command(artifact, "--steps", 2, "--resume"))

    def test_a_lone_adapter_leaves_the_latent_cache_alone(self) -> None:
        deepseek = Fixture("deepseek-v3")
        self.environment["LLMC_CACHE"] = str(self.scratch / "cache")
        flags = (
            "--adapter",
            REFERENCE.folder / deepseek.name,
            "--prompt-len",
            4,
            "--new-tokens",
            2,
        )
        plain, adapted = (
            self.lines("bench", self.compile(deepseek), *own)[0] for own in (flags[2:], flags)
        )
        self.assertEqual(adapted["cache_bytes"], plain["cache_bytes"])


class Checkpoints(TrainingTest):
    def test_wrapped_gemma_3_has_no_soft_cap_on_its_logits(self) -> None:
        folder = self.copy(WRAPPED)
        text = json.loads((folder / "config.json").read_text())["text_config"]
        self.edit_json(folder / "config.json", text_config=text | {"final_logit_softcapping": 2.0})
        self.assert_scores(self.compile(folder), WRAPPED)

    def test_a_text_model_is_found_under_each_prefix_and_needs_no_other_shard(self) -> None:
        folder = self.copy(WRAPPED)
        tensors = read_tensors(folder / WEIGHTS)
        (folder / WEIGHTS).unlink()
        for prefix in ("language_model.model.", "model.language_model.", "model."):
            text = {
                prefix + name.partition("language_model.")[2].removeprefix("model."): tensor
                for name, tensor in tensors.items()
                if "language_model." in name
            }
            write_tensors(folder / "text.safetensors", text)
            files = dict.fromkeys(text, "text.safetensors") | {
                "vision_tower.a": "absent.safetensors"
            }
            (folder / f"{WEIGHTS}.index.json").write_text(json.dumps({"weight_map": files}))
            self.assert_scores(self.compile(folder), WRAPPED)

    def test_long_rope_goes_by_the_longest_sequence(self) -> None:
        self.llmc("compile", PHI.folder, "--target", "cpu", "--dtype", "f32", "-o", "default.llmc")
        self.assert_scores(Path("default.llmc"), PHI)
        folder = self.copy(PHI)
        rope = json.loads((folder / "config.json").read_text())["rope_parameters"]
        self.edit_json(
            folder / "config.json", rope_parameters=rope | {"short_factor": rope["long_factor"]}
        )
        score = ("--input", self.requests([list(range(60))]))
        wanted = self.lines("score", self.compile(folder), *score)
        self.assertEqual(
            self.lines("score", self.compile(PHI, "--max-seq-len", 97), *score), wanted
        )
