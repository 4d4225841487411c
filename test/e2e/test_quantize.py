"""--quantize gives the answers of a model whose matrices PyTorch rounded to 8 bits."""

import array
import json
import math
import re
import struct

from harness import EXAMPLE, ROOT, Fixture, LlmcTest, Word, for_each

INT8 = ("--quantize", "int8")


def rounded(name: str) -> Fixture:
    return Fixture(f"quantized/int8-{name}")


class QuantizeTest(LlmcTest):
    def assert_parity(self, name: str, *flags: Word) -> None:
        artifact = self.compile(Fixture(name), *INT8, *flags)
        self.assert_scores(artifact, rounded(name))
        self.assert_tokens(artifact, rounded(name))


@for_each(map(Fixture, ("gpt2", "llama", "llama-odd", "gemma2", "qwen3-moe", "mixtral")))
class TunedRoad(QuantizeTest):
    def check_parity(self, fixture: Fixture) -> None:
        self.assert_parity(fixture.name)


class Combinations(QuantizeTest):
    def test_without_fusion(self) -> None:
        self.assert_parity("gpt2", "--no-fusion")

    def test_general_road(self) -> None:
        self.assert_parity("qwen3-moe", "--no-tuned-products")

    def test_hand_written_model(self) -> None:
        artifact = self.compile(EXAMPLE, "--weights", Fixture("parallel-block").folder, *INT8)
        self.assert_scores(artifact, rounded("parallel-block"))

    def test_a_head_that_is_stored_transposed(self) -> None:
        weights = self.copy(Fixture("parallel-block")) / "model.safetensors"
        stored = weights.read_bytes()
        start = 8 + struct.unpack("<Q", stored[:8])[0]
        header, data = json.loads(stored[8:start]), bytearray(stored[start:])
        head = header["head.weight"]
        place, columns = slice(*head["data_offsets"]), head["shape"][1]
        halves = array.array("H", data[place])
        data[place] = b"".join(halves[column::columns].tobytes() for column in range(columns))
        head["shape"].reverse()
        text = json.dumps(header).encode()
        weights.write_bytes(struct.pack("<Q", len(text)) + text + data)
        model = self.scratch / "transposed.mlir"
        model.write_text(EXAMPLE.read_text().replace('"head.weight"', '"head.weight" transposed'))
        artifact = self.compile(model, "--weights", weights.parent, *INT8)
        self.assert_scores(artifact, rounded("parallel-block"))

    def test_a_merged_adapter_is_added_before_rounding(self) -> None:
        for base, adapter in (("llama", "llama-plain"), ("mistral", "saved-modules")):
            artifact = self.compile(Fixture(base), *INT8)
            folder = ROOT / "test/fixtures/adapters" / adapter
            self.assert_scores(artifact, rounded(adapter), "--adapter", folder, program="llmc-run")

    def test_tensor_parallel(self) -> None:
        self.assert_parity("qwen2", "--mesh", "model=2")

    def test_experts_over_ranks(self) -> None:
        self.assert_parity("qwen3-moe", "--mesh", "model=2")

    def test_fully_sharded(self) -> None:
        self.assert_parity("llama", "--mesh", "batch=2", "--layout", "fsdp")

    def test_placement(self) -> None:
        self.assert_parity("llama", "--placement", "cpu")

    def test_random_weights_are_the_same_model_but_for_rounding(self) -> None:
        requests = self.requests([list(range(40))])
        plain, quantized = (
            self.lines("score", artifact, "--input", requests)[0]["logprobs"]
            for artifact in (
                self.compile(Fixture("llama"), "--random-weights", name="plain.llmc"),
                self.compile(Fixture("llama"), "--random-weights", *INT8),
            )
        )
        # Each of a dozen matrices adds a relative error of about 1/254 to logits near 1.
        error = math.dist(plain, quantized) / math.sqrt(len(plain))
        self.assertTrue(1e-4 < error < 0.05, error)


class Reports(LlmcTest):
    def test_sizes_count_a_byte_a_weight_and_a_scale_a_row(self) -> None:
        # The rows and columns of a layer's matrices, and of the table that is also the head.
        layer, table = [(144, 48), (48, 48), (80, 48), (48, 80)], (101, 48)
        matrices = [*layer, *layer, table]
        streamed = sum(rows * (columns + 4) for rows, columns in matrices)
        fixture = Fixture("gpt2")
        plain = self.inspect(self.compile(fixture, dtype="bf16"))
        artifact = self.compile(fixture, *INT8, dtype="bf16")
        report = self.inspect(artifact)
        self.assertEqual((plain["quantize"], report["quantize"]), (None, "int8"))
        self.assertEqual(report["parameters"], fixture.expected["parameters"])
        self.assertEqual(report["streamed_weight_bytes"], streamed)
        saved = sum(2 * rows * columns for rows, columns in matrices) - streamed
        # What is left is alignment, and the units of the head's columns.
        left = report["weight_bytes_per_rank"] - (plain["weight_bytes_per_rank"] - saved)
        self.assertIn(left, range(4 * 48, 4 * 48 + 256 + 16))

        [figures] = self.lines("bench", artifact, "--prompt-len", 4, "--new-tokens", 2)
        self.assertEqual(figures["quantize"], "int8")
        costs, plain_costs = (
            self.lines("flops", fixture.folder, "--phase", "decode", *flags)[0]
            for flags in (INT8, ())
        )
        for key in ("parameters", "model_flops"):
            self.assertEqual(costs[key], plain_costs[key])
        self.assertEqual(costs["memory"]["weight_bytes"], report["weight_bytes_per_rank"])


class Instructions(LlmcTest):
    def test_only_a_head_needs_wide_inputs_under_any_mesh(self) -> None:
        for mesh, columns in (("model=1", 32000), ("model=4", 8000)):
            flags = ("--random-weights", *INT8, "--mesh", mesh)
            artifact = self.compile("llama-2-70b", *flags, dtype="bf16").read_bytes()
            wide = re.findall(rb"matmul n=(\d+) [ -~]* wide_input=yes", artifact)
            self.assertEqual(set(map(int, wide)), {columns})

    def test_the_environment_names_a_set(self) -> None:
        artifact = self.compile(Fixture("llama"), *INT8)
        words = ("bench", artifact, "--prompt-len", 4, "--new-tokens", 2)
        self.environment["LLMC_CPU_INSTRUCTIONS"] = "portable"
        self.assertIn(" with portable, ", self.lines(*words)[0]["device"])
        self.environment["LLMC_CPU_INSTRUCTIONS"] = "AVX2"
        self.assert_refused(["LLMC_CPU_INSTRUCTIONS", "'AVX2'", "portable, avx2"], *words)


class Refusals(LlmcTest):
    def test_training(self) -> None:
        words = ("compile", Fixture("llama").folder, *INT8, "--train", "full")
        self.assert_refused(["--quantize", "--train full", "lora"], *words)

    def test_fp8_needs_a_gpu_that_has_it(self) -> None:
        for arch in ("sm_80", "sm_89", "generic"):
            words = ("compile", Fixture("llama").folder, "--quantize", "fp8", "--arch", arch)
            self.assert_refused(["fp8", "sm_90", arch], *words)

    def test_an_unknown_type(self) -> None:
        words = ("compile", Fixture("llama").folder, "--quantize", "int3")
        self.assert_refused(["--quantize", "int3", "int8"], *words)
