"""Logits that are not finite fail their own request, which is told where that began."""

import json
import struct
import unittest
from pathlib import Path

from harness import Fixture, Word
from ranks.checks import MPIRUN

from generation.checks import GenerationTest

MODEL = Fixture("mistral")  # Its head is not tied, so one token's embedding can be spoilt.
NAN, LARGE = 0x7FC0, 0x476A  # In bf16. The second is 59,904, which f16 still holds.
MODES = [{}, {"temperature": 1.0, "seed": 1}, {"num_beams": 2}]


class NotFinite(GenerationTest):
    target = "cpu"

    def poked(self, tensor: str, first: int, count: int, bits: int, dtype: str = "f32") -> Path:
        """Compiles a copy of the fixture in which some elements of a tensor have these bits."""
        file = self.copy(MODEL) / "model.safetensors"
        data = bytearray(file.read_bytes())
        start = 8 + struct.unpack_from("<Q", data)[0]
        entry = json.loads(data[8:start])[tensor]
        self.assertEqual(entry["dtype"], "BF16")
        at = start + entry["data_offsets"][0] + 2 * first
        struct.pack_into(f"<{count}H", data, at, *[bits] * count)
        file.write_bytes(data)
        return self.compile(file.parent, dtype=dtype, target=self.target)

    def failing(self, *words: Word) -> list[dict]:
        done = self.attempt(*words, "--json")
        self.assertEqual(done.returncode, 1, done.stderr)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def test_the_error_names_the_layers_and_the_weight(self) -> None:
        tensor = "model.layers.0.mlp.down_proj.weight"
        artifact = self.poked(tensor, 5, 1, NAN)
        path = self.requests({"tokens": [1, 2, 3], **mode} for mode in MODES)
        for command in ("run", "score"):
            lines = self.failing(command, artifact, "--input", path)
            self.assertEqual(len(lines), len(MODES))
            for line in lines:
                self.assertRegex(line["error"], rf"not finite.*layers\.1.*layers\.0.*{tensor}")

    def test_other_requests_get_their_answers(self) -> None:
        width = json.loads((MODEL.folder / "config.json").read_text())["hidden_size"]
        artifact = self.poked("model.embed_tokens.weight", 100 * width, 1, NAN)
        sound = [
            {"tokens": [5, 9, 33], "max_new_tokens": 5, "suppress_tokens": [100], **mode}
            for mode in MODES
        ]
        mixed = [row for each in sound for row in (each | {"tokens": [5, 100, 33]}, each)]
        wanted = self.answers(self.compile(MODEL, name="sound.llmc"), mixed)
        lines = self.failing("run", artifact, "--input", self.requests(mixed))
        self.assertEqual([line.get("tokens") for line in lines[1::2]], wanted[1::2])
        for line in lines[::2]:
            self.assertRegex(line["error"], r"before the keys .* layers\.0.*embed_tokens")

    @unittest.skipUnless(MPIRUN, "there is no mpirun")
    def test_a_mesh_vouches_for_no_weight_that_it_has_not_searched(self) -> None:
        artifact = self.poked("model.layers.1.mlp.down_proj.weight", 5, 1, NAN)
        staged = self.compile(artifact, "--mesh", "stage=2", name="staged.llmc")
        [line] = self.failing("run", staged, "--input", self.requests([{"tokens": [1, 2, 3]}]))
        self.assertRegex(line["error"], "not finite.*only the first rank's")

    def test_an_overflow_of_f16_says_what_to_try(self) -> None:
        artifact = self.poked("model.layers.1.self_attn.v_proj.weight", 0, 256, LARGE, "f16")
        [line] = self.failing("run", artifact, "--input", self.requests([[1, 2, 3]]))
        self.assertRegex(line["error"], r"layers\.1.*--dtype bf16")

    def test_bans_that_leave_no_token(self) -> None:
        artifact = self.compile(MODEL, target=self.target)
        request = {"tokens": [0], "no_repeat_ngram_size": 1, "suppress_tokens": list(range(4, 101))}
        [line] = self.failing("run", artifact, "--input", self.requests([request]))
        self.assertIn("forbid every token after the first 4", line["error"])
