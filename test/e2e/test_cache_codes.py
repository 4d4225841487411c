"""--cache-dtype gives the answers of a model whose keys and values PyTorch rounded to 8 bits."""

import json
import struct
from pathlib import Path
from statistics import fmean

from harness import Fixture, LlmcTest, Word

LLAMA = Fixture("llama")
INT8 = ("--cache-dtype", "int8")


def rounded(kind: str, name: str) -> Fixture:
    return Fixture(f"quantized/{kind}-cache-{name}")


def cost_of_rounding(kind: str, name: str) -> float:
    """How far it moves a log-probability in PyTorch, on average."""
    plain, coded = (each.expected["score"] for each in (Fixture(name), rounded(kind, name)))
    return fmean(
        abs(before - after)
        for first, second in zip(plain, coded, strict=True)
        for before, after in zip(first["logprobs"], second["logprobs"], strict=True)
    )


class CacheTest(LlmcTest):
    def assert_parity(self, kind: str, name: str, *flags: Word, target: str = "cpu") -> Path:
        """A number halfway between two codes may go either way, so single errors have no bound.

        Any other rule of rounding would be as far from PyTorch's as no rounding is.
        """
        artifact = self.compile(Fixture(name), "--cache-dtype", kind, *flags, target=target)
        errors = self.score_errors(artifact, rounded(kind, name))
        self.assertLess(fmean(errors), cost_of_rounding(kind, name) / 5)
        return artifact


class Answers(CacheTest):
    def test_prompts_decoding_and_beams(self) -> None:
        for kind in ("int8", "fp8"):
            artifact = self.assert_parity(kind, "llama")
            self.assert_tokens(artifact, rounded(kind, "llama"))
            self.assert_tokens(artifact, rounded(kind, "llama"), "--num-beams", 3, answer="beam")

    def test_chunks_without_fusion(self) -> None:
        self.assert_parity("int8", "llama", "--prefill-chunk", 8, "--no-fusion")

    def test_a_mesh(self) -> None:
        self.assert_parity("int8", "llama", "--mesh", "model=2")

    def test_windows_and_shared_caches(self) -> None:
        self.assert_parity("int8", "gemma4")

    def test_sinks(self) -> None:
        self.assert_parity("fp8", "gpt-oss")

    def test_a_reused_prefix(self) -> None:
        [row] = rounded("int8", "llama").expected["generate"]
        artifact = self.compile(LLAMA, *INT8, "--max-batch", 1)
        path = self.requests([row["prompt"]] * 2)
        answers = self.lines("run", artifact, "--input", path, "--max-new-tokens", 24)
        self.assertEqual([answer["tokens"] for answer in answers], [row["greedy"]] * 2)
        self.assertEqual([answer["cached_tokens"] for answer in answers], [0, 32])

    def test_latent_and_hybrid_models_lose_about_what_bf16_costs(self) -> None:
        for fixture in map(Fixture, ("deepseek-v3", "qwen3-next")):
            error = fmean(self.score_errors(self.compile(fixture, *INT8), fixture))
            self.assertTrue(1e-4 < error < 2 * fixture.expected["bf16_mean_error"], error)

    def test_a_key_that_is_not_finite_is_not_rounded_away(self) -> None:
        file, tensor = self.copy(LLAMA) / "model.safetensors", "layers.1.self_attn.k_proj.weight"
        data = bytearray(file.read_bytes())
        start = 8 + struct.unpack_from("<Q", data)[0]
        entry = json.loads(data[8:start])["model." + tensor]
        data[start + entry["data_offsets"][0] : start + entry["data_offsets"][0] + 4] = b"\xff" * 4
        file.write_bytes(data)
        artifact = self.compile(file.parent, *INT8)
        done = self.attempt("score", artifact, "--input", self.requests([[1, 2, 3]]), "--json")
        self.assertRegex(json.loads(done.stdout)["error"], f"not finite.*{tensor}")


class Reports(CacheTest):
    def test_a_head_takes_a_byte_a_number_and_two_for_its_scale(self) -> None:
        fixture = Fixture("qwen3-head128")
        plain, coded = (
            self.inspect(self.compile(fixture, *flags, dtype="bf16")) for flags in ((), INT8)
        )
        self.assertEqual((plain["cache_dtype"], coded["cache_dtype"]), ("bf16", "int8"))
        before, after = (each["memory"]["cache_page_bytes"] for each in (plain, coded))
        self.assertEqual(after * 256, before * 130)
        flops = ("flops", fixture.folder, "--dtype", "bf16", "--phase", "decode")
        before, after = (
            self.lines(*flops, *flags)[0]["memory"]["cache_bytes"] for flags in ((), INT8)
        )
        self.assertEqual(after * 256, before * 130)

    def test_an_unknown_type(self) -> None:
        words = ("compile", LLAMA.folder, "--cache-dtype", "int4")
        self.assert_refused(["--cache-dtype", "int4", "int8"], *words)
