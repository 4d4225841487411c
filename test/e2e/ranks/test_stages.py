"""A mesh with pipeline stages serves and trains as one rank does."""

import json

from generation.checks import LLAMA, PAGE, lengths_around, mixed_requests
from harness import EXAMPLE, Fixture, Word
from regularizer_harness import RegularizerTest
from training_harness import losses

from ranks.checks import RanksTest, bytes_by_group

GPT2 = Fixture("gpt2-erf-scaled")  # Three layers, and a tied embedding.


def on(mesh: str, *flags: Word) -> tuple[Word, ...]:
    return ("--mesh", mesh, *flags)


class Serving(RanksTest):
    def test_every_mode_with_and_without_eviction(self) -> None:
        requests = mixed_requests(lengths_around(PAGE), new_tokens=PAGE + 2, seed=3)
        alone = self.answers(self.compile(GPT2), requests)
        for mesh in "stage=3", "batch=2,stage=2":
            artifact = self.compile(GPT2, "--max-batch", 8, "--prefill-chunk", 16, *on(mesh))
            for flags in (), ("--cache-tokens", 6 * PAGE), ("--speculate", "ngram"):
                with self.subTest(mesh=mesh, flags=flags):
                    self.assert_same_but_for_ties(artifact, requests, alone, *flags)
            self.assert_scores(artifact, GPT2)

    def test_state_that_is_shared_windowed_or_recurrent(self) -> None:
        for fixture in map(Fixture, ("gemma4", "gemma2", "qwen3.5")):
            with self.subTest(fixture.name):
                artifact = self.compile(fixture, *on("stage=2"))
                self.assert_scores(artifact, fixture)
                self.assert_tokens(artifact, fixture, "--speculate", "ngram", "--draft-tokens", 3)

    def test_prefixes(self) -> None:
        self.assert_reuses_prefixes(LLAMA, *on("stage=2"), target="cpu")

    def test_each_stage_has_its_share_of_the_requests(self) -> None:
        """A step sends once, so four sequences on two stages make two sends for each token."""
        artifact = self.compile(LLAMA, *on("stage=2"))
        bench: list[Word] = ["bench", artifact, "--batch", 4, "--prompt-len", 2, "--new-tokens"]
        shorter, longer = (self.lines(*bench, count)[0]["collectives"] for count in (4, 8))
        self.assertEqual(longer[0]["calls"] - shorter[0]["calls"], 4 * 2)
        self.assert_decode_traffic_is_predicted(artifact)

    def test_a_rank_has_its_own_layers_alone(self) -> None:
        """The head is as much work as six layers, and the embedding none."""
        flags = ("smollm2-135m", "--random-weights", "--max-seq-len", 1024)
        whole, cut = (self.inspect(self.compile(*flags, *mesh)) for mesh in ((), on("stage=2")))
        self.assertEqual(cut["first_layers"], [0, 18])
        pages = [each["memory"]["cache_page_bytes"] for each in (whole, cut)]
        self.assertEqual(pages[1] * 30, pages[0] * 18)
        self.assertLess(cut["weight_bytes_per_rank"], 0.7 * whole["weight_bytes_per_rank"])

    def test_refusals(self) -> None:
        words = ("compile", LLAMA.folder, "--target", "cpu")
        self.assert_refused(["3 stages", "2 layers"], *words, *on("stage=3"))
        self.assert_refused(
            ["stages", "--device-memory"], *words, *on("stage=2"), "--device-memory", "1GiB"
        )
        layout = json.dumps({".*down_proj.weight": [None, "stage"]})
        self.assert_refused(["stage", "another name"], *words, *on("stage=2", "--layout", layout))
        backwards = self.scratch / "backwards.mlir"
        backwards.write_text(EXAMPLE.read_text().replace("layer 0 @", "layer 2 @"))
        self.assert_refused(["ascending"], "compile", backwards, *on("stage=2"))


class Training(RanksTest, RegularizerTest):
    def test_a_tied_embedding_with_a_stage_between_its_ends(self) -> None:
        self.assert_trains("full", GPT2, *on("stage=3"))

    def test_with_the_other_axes(self) -> None:
        self.assert_trains("full", GPT2, *on("batch=2,stage=2", "--recompute", "full"))
        self.assert_trains("full", LLAMA, *on("batch=2,stage=2", "--layout", "fsdp"))
        self.assert_trains("lora", LLAMA, *on("stage=2,model=2"))
        self.assert_trains_in_bf16("full", LLAMA, *on("stage=2"))

    def test_values_that_skip_layers(self) -> None:
        for kind in "full", "lora":
            self.assert_trains(kind, Fixture("gemma4"), *on("stage=3"))

    def test_regularizers(self) -> None:
        self.assert_same_dropout(*on("stage=3"))
        self.assert_balances("mixtral", *on("batch=2,stage=2"))

    def test_a_run_resumes_on_other_meshes(self) -> None:
        def train(mesh: tuple[Word, ...], *flags: Word) -> list[float]:
            words = self.command(self.compile_for("full", GPT2, *mesh), "--lr", 3e-3, "--batch", 5)
            return losses(self.lines(*words, "--eval-fraction", 0.2, *flags))

        got: list[float] = []
        for mesh in on("stage=3"), (), on("stage=2,model=2"):
            got += train(mesh, "--resume", "--steps", len(got) + 2)
        for loss, exact in zip(got, train((), "--steps", 6, "--overwrite"), strict=True):
            self.assertAlmostEqual(loss, exact, delta=2e-4)

    def test_gradients_are_reduced_once_a_step_and_bytes_are_as_predicted(self) -> None:
        flags = ("--train", "full", "--max-batch", 2, "--max-seq-len", 16, *on("batch=2,stage=2"))
        artifact, counted = self.compile(LLAMA, *flags), {}
        for batch in 2, 10:
            counted[batch] = bytes_by_group(
                self.lines("bench", artifact, "--batch", batch)[0]["collectives"]
            )
            work = ("--target", "cpu", "--dtype", "f32", "--batch", batch)
            [report] = self.lines("flops", LLAMA.folder, *work, *flags)
            self.assertEqual(counted[batch], bytes_by_group(report["collectives"]))
        self.assertEqual(counted[2], bytes_by_group(self.inspect(artifact)["collectives"]))
        self.assertEqual(
            counted[10] - counted[2], {("send", "stage"): 4 * counted[2]["send", "stage"]}
        )
