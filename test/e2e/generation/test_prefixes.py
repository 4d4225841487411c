"""Prompts that begin as earlier ones did are not computed again, and get the same answers."""

from harness import Fixture, for_each

from generation.checks import LLAMA, STATEFUL, GenerationTest


@for_each(STATEFUL)
class Prefixes(GenerationTest):
    def check_reuse(self, fixture: Fixture) -> None:
        self.assert_reuses_prefixes(fixture, target="cpu")

    def check_chunks_and_eviction(self, fixture: Fixture) -> None:
        for chunk in (1, 8):
            artifact = self.compile(fixture, "--prefill-chunk", chunk)
            self.assert_scores(artifact, fixture)
            self.assert_tokens(artifact, fixture, "--cache-tokens", 1)

    def test_logprobs(self) -> None:
        self.assert_logprobs_are_scores(self.compile(LLAMA))

    def test_a_sliding_layer_keeps_only_its_window(self) -> None:
        folder = self.copy(Fixture("mistral"))
        self.edit_json(folder / "config.json", max_position_embeddings=1 << 16)

        def cache_bytes(length: int) -> int:
            artifact = self.compile(folder, "--max-seq-len", length, "--bucket-size", 0)
            [figures] = self.lines("bench", artifact, "--prompt-len", 600, "--new-tokens", 2)
            return int(figures["cache_bytes"])

        self.assertEqual(cache_bytes(1 << 16), cache_bytes(1 << 12))

    def test_bench_counts_only_the_window_as_read(self) -> None:
        artifact = self.compile(Fixture("mistral"))

        def bytes_in_a_step(prompt: int) -> float:
            [figures] = self.lines("bench", artifact, "--prompt-len", prompt, "--new-tokens", 3)
            return float(figures["decode_bandwidth"] * figures["decode_step_ms"] / 1000)

        self.assertAlmostEqual(bytes_in_a_step(60) / bytes_in_a_step(20), 1, places=4)
        self.assertLess(bytes_in_a_step(2), 0.999 * bytes_in_a_step(20))
