"""GGUF files that llama.cpp wrote, held to gguf's values in transformers and to llama.cpp's ids."""

import json
import os
import shutil
import struct
from pathlib import Path

from fake_hub import REPOSITORY, FakeHub
from harness import ROOT, Fixture, LlmcTest, for_each

FILES = [
    Fixture(f"gguf/{path.parent.name}")
    for path in sorted(ROOT.glob("test/fixtures/gguf/*/expected.json"))
]
LLAMA, SPLIT = Fixture("gguf/llama"), Fixture("gguf/llama-split")
WHOLE = (LLAMA.folder / "model.gguf").read_bytes()
PARTS = {path.name: path.read_bytes() for path in sorted(SPLIT.folder.glob("*.gguf"))}


def text(value: str) -> bytes:
    return struct.pack("<Q", len(value.encode())) + value.encode()


def edited(old: bytes, new: bytes) -> bytes:
    assert WHOLE.count(old) == 1 and len(old) == len(new)
    return WHOLE.replace(old, new)


def with_text(key: str, old: str, new: str) -> bytes:
    start = text(key) + struct.pack("<I", 8)
    return edited(start + text(old), start + text(new))


def with_tensor(columns: int = 32, kind: int = 2, name: str = "blk.0.ffn_up.weight") -> bytes:
    start = text(name) + struct.pack("<I", 2)
    return edited(
        start + struct.pack("<QQI", 32, 32, 2), start + struct.pack("<QQI", columns, 32, kind)
    )


IQ4_NL = with_tensor(kind=20)
UNKNOWN_FAMILY = with_text("general.architecture", "llama", "bloom")


class GgufTest(LlmcTest):
    def setUp(self) -> None:
        super().setUp()
        self.environment["LLMC_CACHE"] = str(self.scratch / "cache")

    def write(self, contents: bytes, name: str = "model.gguf") -> Path:
        (self.scratch / name).parent.mkdir(exist_ok=True)
        (self.scratch / name).write_bytes(contents)
        return self.scratch / name

    def assert_not_imported(self, source: Path | str, *causes: str) -> None:
        self.assert_refused(causes, "import", source, "-o", "model.mlir")


@for_each(FILES)
class Families(GgufTest):
    def check_scores_and_ids(self, fixture: Fixture) -> None:
        artifact = self.compile(fixture, "--max-seq-len", 64, "--bucket-size", 64)
        self.assert_scores(artifact, fixture)
        texts = fixture.expected["texts"]
        path = self.requests([*({"prompt": each} for each in texts), *texts.values()])
        answers = [line["logprobs"] for line in self.lines("score", artifact, "--input", path)]
        self.assertEqual(answers[: len(texts)], answers[len(texts) :])

    def test_every_type_is_among_them(self) -> None:
        self.assertEqual(
            {name for fixture in FILES for name in fixture.expected["types"]},
            {"F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "MXFP4"}
            | {"Q4_K", "Q5_K", "Q6_K"},
        )


@for_each(Fixture(f"gguf/{name}") for name in ("gpt2", "gpt2-floats", "deepseek-v3", "qwen3-next"))
class Rearranged(GgufTest):
    def check_a_rank_reads_its_part(self, fixture: Fixture) -> None:
        self.assert_scores(self.compile(fixture, "--mesh", "model=2"), fixture)

    def check_whole_tensors_are_saved_as_they_were(self, fixture: Fixture) -> None:
        (self.scratch / "rows.jsonl").write_text('{"tokens": [1, 2, 3]}\n')
        artifact = self.compile(fixture, "--train", "lora")
        # An adapter starts as zero, and this one stays there.
        steps = ("--data", "rows.jsonl", "--steps", 1, "--batch", 1, "--lr", 1e-30)
        self.llmc("train", artifact, *steps, "-o", "adapter")
        self.llmc("merge", fixture.folder, "--adapter", "adapter", "--dtype", "f32", "-o", "merged")
        self.assert_scores(self.compile("merged", name="merged.llmc"), fixture)


class Files(GgufTest):
    def test_a_file_alone_is_a_model_with_its_template_and_end_tokens(self) -> None:
        model = self.write(WHOLE)
        chat = {"messages": [{"role": "user", "content": "hat"}]}
        path = self.requests([chat, {"prompt": "user: hat<|im_end|>the"}])
        rendered, plain = self.lines("score", model, "--input", path, "--max-seq-len", 32)
        self.assertEqual(rendered["logprobs"], plain["logprobs"])
        [settings] = self.scratch.glob("cache/gguf/*/*/generation_config.json")
        self.assertEqual(json.loads(settings.read_text())["eos_token_id"], [1, 2])

    def test_an_artifact_moves_with_its_file_and_needs_no_cache(self) -> None:
        self.compile(self.write(WHOLE, "old/model.gguf"), name="old/model.llmc")
        (self.scratch / "old").rename(self.scratch / "new")
        shutil.rmtree(self.scratch / "cache")
        (temporary := self.scratch / "temporary").mkdir()
        self.environment |= {"LLMC_CACHE": str(self.write(b"", "file")), "TMPDIR": str(temporary)}
        self.assert_scores(Path("new/model.llmc"), LLAMA, program="llmc-run")
        self.llmc("run", "new/model.llmc", "--prompt", "the", "--max-new-tokens", 2)
        self.assertEqual(list(temporary.iterdir()), [])
        other = Fixture("gguf/granite").folder / "model.gguf"
        self.assert_refused(
            ["not of the model"], "score", "new/model.llmc", "--prompt", "a", "--weights", other
        )

    def test_an_unknown_tokenizer_leaves_the_ids(self) -> None:
        artifact = self.compile(
            self.write(with_text("tokenizer.ggml.pre", "llama-bpe", "minerva-7"))
        )
        self.assert_scores(artifact, LLAMA)
        self.assert_refused(["minerva-7", "not supported"], "score", artifact, "--prompt", "the")

    def test_what_cannot_be_read_is_refused_by_name(self) -> None:
        start = b"GGUF" + struct.pack("<I", 3)
        one_key = start + struct.pack("<QQ", 0, 1) + text("list")
        for contents, *causes in (
            (IQ4_NL, "blk.0.ffn_up.weight", "IQ4_NL"),
            (with_tensor(kind=99), "number 99"),
            (with_tensor(columns=16), "whole Q4_0 blocks"),
            (with_tensor(columns=1 << 60), "no size"),
            (with_tensor(columns=64, name="blk.0.ffn_gate.weight"), "overlaps"),
            (UNKNOWN_FAMILY, "bloom", "qwen3"),
            (with_text("general.type", "model", "lora."), "general.type"),
            (edited(text("blk.0.ffn_up.weight"), text("blk.0.ffn_up.scales")), "ffn_up.scales"),
            (edited(text("llama.block_count"), text("llama.other_count")), "llama.block_count"),
            (edited(text("llama.vocab_size"), text("llama.vocab_siz\n")), "control character"),
            (WHOLE[:100], "cut off", "header"),
            (WHOLE[:-40], "cut off", str(len(WHOLE) - 40)),
            (b"GGUF" + struct.pack(">IQQ", 3, 0, 0), "big-endian"),
            (b"GGUF" + struct.pack("<IQQ", 1, 0, 0), "version 1"),
            (start + struct.pack("<QQ", 1 << 40, 0), "tensors", "limit"),
            (one_key + struct.pack("<IIQ", 9, 0, 1 << 40), "entries", "limit"),
            (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        ):
            with self.subTest(causes):
                self.assert_not_imported(self.write(contents), "model.gguf", *causes)
        endless = self.write(one_key + struct.pack("<IQ", 8, 1 << 30))
        os.truncate(endless, 1 << 31)
        self.assert_not_imported(endless, "header", "limit")

    def test_a_folder_has_one_whole_model(self) -> None:
        first, second = (self.write(data, f"split/{name}") for name, data in PARTS.items())
        self.write(b"", "split/mmproj-f16.gguf")
        self.write(b"", "split/mtp-tiny-Q8_0.gguf")
        for source in (first.parent, second):
            self.llmc("import", source, "-o", "model.mlir")
        self.assert_not_imported(self.write(first.read_bytes()), "split.count 2")
        second.unlink()
        self.assert_not_imported(first, second.name)
        self.write(WHOLE, "split/other.gguf")
        self.assert_not_imported(first.parent, "several", "other.gguf")
        self.write(b'{"model_type": "llama"}', "split/config.json")
        self.assert_refused(["several"], "flops", first.parent)

    def test_a_blob_without_an_ending_runs(self) -> None:
        requests = self.requests([[1, 2, 3]])
        named, blob = (
            self.lines("score", self.write(WHOLE, name), "--input", requests)
            for name in ("model.gguf", "sha256-abc")
        )
        self.assertEqual(blob, named)


class Hub(GgufTest):
    def setUp(self) -> None:
        super().setUp()
        # Bytes after the tensors do no harm, and put the file's end far from its header.
        padding = bytes(1 << 20)
        files = {
            "tiny-Q4_0.gguf": WHOLE + padding,
            "tiny-IQ4_NL.gguf": IQ4_NL + padding,
            "tiny-F16.gguf": UNKNOWN_FAMILY + padding,
            "mmproj-Q4_0.gguf": b"unwanted",
            **{name.replace("model", "BF16/tiny-BF16"): data for name, data in PARTS.items()},
        }
        self.hub = self.enterContext(FakeHub(files).serving())
        kept = ("PATH", "LD_LIBRARY_PATH")
        self.environment = {name: os.environ[name] for name in kept if name in os.environ}
        self.environment |= {"HOME": str(self.scratch), "HF_ENDPOINT": self.hub.url}

    def cached(self) -> list[str]:
        return sorted(path.name for path in self.scratch.rglob("*.gguf"))

    def test_a_tag_fetches_its_files_alone_and_then_works_offline(self) -> None:
        self.assert_scores(self.compile(f"{REPOSITORY}:q4_0"), LLAMA)
        self.assertEqual(self.cached(), ["tiny-Q4_0.gguf"])
        self.assert_scores(self.compile(f"{REPOSITORY}:BF16@main"), SPLIT)
        self.assertEqual(len(self.cached()), 3)
        self.environment["HF_HUB_OFFLINE"] = "1"
        self.llmc("import", f"{REPOSITORY}:tiny-Q4_0.gguf", "-o", "model.mlir")
        self.assert_not_imported(f"{REPOSITORY}:F16", "HF_HUB_OFFLINE")

    def test_one_model_needs_no_tag_and_no_ranges(self) -> None:
        self.hub.files, self.hub.honours_ranges = {"tiny.gguf": WHOLE}, False
        self.llmc("import", REPOSITORY, "-o", "model.mlir")
        self.assertEqual(self.cached(), ["tiny.gguf"])

    def test_a_refusal_costs_no_weights(self) -> None:
        self.assert_not_imported(f"{REPOSITORY}:IQ4_NL", "ffn_up.weight", "IQ4_NL")
        self.assert_not_imported(f"{REPOSITORY}:F16", "bloom")
        self.assert_not_imported(f"{REPOSITORY}:Q8_0", "Q8_0", "tiny-Q4_0.gguf")
        self.assert_not_imported(REPOSITORY, "several", "tiny-Q4_0.gguf")
        del self.hub.files["BF16/tiny-BF16-00002-of-00002.gguf"]
        self.assert_not_imported(f"{REPOSITORY}:BF16", "lacks", "00002-of-00002")
        self.assertEqual(
            {each.range for each in self.hub.downloads()} - {"bytes=0-262143"},
            {f"bytes=0-{len(next(iter(PARTS.values()))) - 1}"},
        )
        self.assertEqual(self.cached(), [])
