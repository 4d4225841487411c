"""--adapter and `llmc merge` give the answers that PEFT gives with the adapter unmerged."""

import json
import random
from pathlib import Path

from harness import ROOT, TOLERANCE, Fixture, LlmcTest, Word, for_each

ADAPTERS = {
    path.name: Fixture(f"adapters/{path.name}")
    for path in sorted(ROOT.glob("test/fixtures/adapters/*"))
}
LLAMA = ADAPTERS["llama-plain"]
TIED = [ADAPTERS["tied-head"], ADAPTERS["tied-embedding"]]


def base_of(adapter: Fixture) -> Fixture:
    return Fixture(adapter.expected["base"])


def contents(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir()}


class AdapterTest(LlmcTest):
    def merge(self, base: Path, adapter: Fixture) -> Path:
        """In f32, as the base's bf16 would round the sums."""
        merged = self.scratch / "merged"
        words = ("merge", base, "--adapter", adapter.folder, "-o", merged, "--dtype", "f32")
        self.llmc(*words, program="llmc-run")
        return merged


@for_each(adapter for adapter in ADAPTERS.values() if adapter not in TIED)
class Untied(AdapterTest):
    def check_loading_and_merging(self, adapter: Fixture) -> None:
        artifact = self.compile(base_of(adapter))
        # The compiler makes room for it to run unmerged, if it can. The runtime alone merges it.
        for program in ("llmc", "llmc-run"):
            self.assert_scores(artifact, adapter, "--adapter", adapter.folder, program=program)
        self.assert_scores(artifact, adapter, "--weights", self.merge(artifact, adapter))


@for_each(TIED)
class Tied(AdapterTest):
    def check_merging_unties(self, adapter: Fixture) -> None:
        merged = self.merge(base_of(adapter).folder, adapter)
        self.assertIs(
            json.loads((merged / "config.json").read_text())["tie_word_embeddings"], False
        )
        self.assert_scores(self.compile(merged), adapter)


class Commands(AdapterTest):
    def test_run_and_bench_take_an_adapter_and_refuse_a_wrong_one(self) -> None:
        artifact = self.compile(base_of(LLAMA))
        run = ("run", artifact, "--prompt", "the cat", "--max-new-tokens", 12)
        adapted = self.lines(*run, "--adapter", LLAMA.folder)
        self.assertEqual(adapted, self.lines(*run, "--weights", self.merge(artifact, LLAMA)))
        self.assertNotEqual(adapted, self.lines(*run))

        self.assert_refused(["lm_head", "llmc merge"], *run, "--adapter", TIED[0].folder)
        self.assert_refused(["whole model", "--weights"], *run, "--adapter", base_of(LLAMA).folder)
        other = ADAPTERS["gpt2-plain"].folder
        self.assert_refused(["c_attn", "matches nothing"], "bench", artifact, "--adapter", other)

    def test_a_light_adapter_keeps_its_effect_in_bf16(self) -> None:
        """Its changes are far below half of bf16's step, so the nearest value drops them."""
        base, adapter = base_of(LLAMA), self.copy(LLAMA, "light")
        alpha = json.loads((adapter / "adapter_config.json").read_text())["lora_alpha"]
        self.edit_json(adapter / "adapter_config.json", lora_alpha=alpha / 1000)
        dice = random.Random(1)
        path = self.requests([dice.randrange(100) for _ in range(64)] for _ in range(200))

        def scores(artifact: Path, *flags: Word, program: str = "llmc-run") -> list[float]:
            lines = self.lines("score", artifact, "--input", path, *flags, program=program)
            return [logprob for line in lines for logprob in line["logprobs"]]

        exact, rounded = self.compile(base), self.compile(base, dtype="bf16", name="bf16.llmc")
        effect = [
            a - b for a, b in zip(scores(exact, "--adapter", adapter), scores(exact), strict=True)
        ]
        self.llmc("merge", base.folder, "--adapter", adapter, "-o", "merged")
        for way, before, after in (
            ("unmerged", rounded, scores(rounded, "--adapter", adapter, program="llmc")),
            ("merged on loading", rounded, scores(rounded, "--adapter", adapter)),
            ("merged", exact, scores(exact, "--weights", "merged")),
        ):
            changes = [a - b for a, b in zip(after, scores(before), strict=True)]
            kept = sum(a * b for a, b in zip(changes, effect, strict=True)) / sum(
                b * b for b in effect
            )
            self.assertAlmostEqual(kept, 1, delta=0.2, msg=way)

    def test_room_is_made_for_an_adapter(self) -> None:
        self.environment["LLMC_CACHE"] = str(self.scratch / "cache")
        artifact, named = self.compile(base_of(LLAMA)), ("--adapter", f"a={LLAMA.folder}")
        self.assert_scores(artifact, LLAMA, "--adapter", LLAMA.folder)
        # The runtime takes a named adapter only where it can run unmerged.
        [copy] = self.scratch.glob("cache/models/*.llmc")
        self.assert_scores(copy, base_of(LLAMA), *named, program="llmc-run")
        flags = (
            "--lora-rank",
            16,
            "--lora-targets",
            "q_proj",
            "--lora-targets",
            "k_proj,gate_proj,up_proj",
        )
        self.assert_scores(artifact, base_of(LLAMA), *named, *flags)
        for words in ("chat", artifact), ("run", artifact, "--prompt", "a"):
            self.assert_refused(["can name an adapter"], *words, *named)

    def test_requests_of_one_batch_name_their_adapters(self) -> None:
        other = ADAPTERS["llama-other"]
        flags = ("--adapters", 2, "--lora-rank", 16, "--lora-targets", "all-linear")
        artifact = self.compile(base_of(LLAMA), *flags)
        named = ("--adapter", f"a={LLAMA.folder}", "--adapter", f"b={other.folder}")
        rows = [
            (name, each.expected["score"][-1])
            for name, each in (("a", LLAMA), (None, base_of(LLAMA)), ("b", other))
        ]
        path = self.requests({"tokens": row["tokens"], "adapter": name} for name, row in rows)
        lines = self.lines("score", artifact, "--input", path, *named, program="llmc-run")
        for line, (_, row) in zip(lines, rows, strict=True):
            for got, wanted in zip(line["logprobs"], row["logprobs"], strict=True):
                self.assertAlmostEqual(got, wanted, delta=TOLERANCE)
        self.assert_refused(['"b"', "loaded"], "score", artifact, "--input", path, *named[:2])
        dora = ADAPTERS["dora"]
        self.assert_refused(
            ["DoRA"],
            "score",
            base_of(dora).folder,
            "--input",
            path,
            "--adapter",
            f"a={dora.folder}",
        )

    def test_merging_keeps_the_other_files_and_the_type(self) -> None:
        base, merged = base_of(LLAMA).folder, self.scratch / "new/merged"
        self.llmc("merge", base, "--adapter", LLAMA.folder, "-o", merged)
        before, after = contents(base), contents(merged)
        self.assertNotIn(b'"F32"', after.pop("model.safetensors"))
        names = ("config.json", "generation_config.json", "tokenizer.json")
        self.assertEqual(after, {name: before[name] for name in names})

    def test_merging_takes_the_orientation_of_square_matrices_from_the_model(self) -> None:
        """PEFT's flag may be wrong, and decides only where there is nothing else."""
        plain = ADAPTERS["gpt2-plain"]
        base, adapter = self.copy(base_of(plain)), self.copy(plain, "adapter")
        artifact = self.compile(base)

        def merged(source: Path) -> bytes:
            self.llmc("merge", source, "--adapter", adapter, "-o", "merged", "--overwrite")
            return (self.scratch / "merged/model.safetensors").read_bytes()

        right = merged(artifact)
        self.edit_json(adapter / "adapter_config.json", fan_in_fan_out=False)
        self.assertEqual(merged(base), right)
        (base / "config.json").unlink()
        self.assertEqual(merged(artifact), right)
        self.assertNotEqual(merged(base), right)
        self.edit_json(adapter / "adapter_config.json", fan_in_fan_out=True)
        self.assertEqual(merged(base), right)

    def test_merging_loses_nothing(self) -> None:
        base = self.copy(base_of(LLAMA))
        (base / "expected.json").unlink()
        original = contents(base)
        merge = ("merge", base, "--adapter", LLAMA.folder, "-o")
        (self.scratch / "link").symlink_to(base)
        for output in (base, "link", "."):
            self.assert_refused(["base model"], *merge, output, "--overwrite")
        self.assertEqual(contents(base), original)

        merged = self.merge(base, LLAMA)
        first = contents(merged)
        self.assert_refused(["merged", "--overwrite"], *merge, merged)
        wrong = ("merge", base, "--adapter", ADAPTERS["gpt2-plain"].folder, "-o", merged)
        self.assert_refused(["matches nothing"], *wrong, "--overwrite")
        self.assertEqual(contents(merged), first)
        self.llmc(*merge, merged, "--overwrite")
        self.assertNotEqual(contents(merged), first)

        (merged / "notes.txt").write_text("mine")
        self.assert_refused(["notes.txt"], *merge, merged, "--overwrite")
        left = {path.name for path in self.scratch.iterdir()}
        self.assertEqual(left, {"checkpoint", "link", "merged"})
