"""`llmc compile` makes an artifact again from the source and the flags that it carries."""

import shutil

from harness import ROOT, Fixture, LlmcTest

LLAMA = Fixture("llama")


class Rebuild(LlmcTest):
    def test_without_flags_it_gives_the_same_file(self) -> None:
        flags = ("--train", "lora", "--lora-targets", "q_proj,v_proj", "--no-rope-fusion")
        self.llmc("import", LLAMA.folder, "-o", "model.mlir")
        artifact = self.compile("model.mlir", *flags)
        self.llmc("compile", artifact, "-o", "again.llmc")
        self.assertEqual((self.scratch / "again.llmc").read_bytes(), artifact.read_bytes())

    def test_a_given_flag_replaces_a_stored_one_and_the_others_stay(self) -> None:
        direct = self.inspect(self.compile(LLAMA, "--max-batch", 2))
        second = self.scratch / "second.llmc"
        for flag, *rest in (
            ("--quantize", "int8"),
            ("--train", "lora", "--lora-rank", 2),
            ("--mesh", "model=2", "--layout", "fsdp"),
            ("--device-memory", "1MiB"),
        ):
            first = self.compile(LLAMA, flag, *rest)
            self.llmc("compile", first, "-o", second, "--max-batch", 2, flag, "none")
            for key in ("buckets", "memory", "quantize", "training", "routines"):
                self.assertEqual(self.inspect(second)[key], direct[key], key)
            self.assert_scores(second, LLAMA)

    def test_it_needs_no_other_file_than_the_weights_wherever_they_have_moved(self) -> None:
        (self.scratch / "before").mkdir()
        folder = self.copy(LLAMA, "before/checkpoint")
        self.llmc("import", folder, "-o", "gone.mlir")
        workload = self.requests([{"tokens": [1, 2, 3], "max_new_tokens": 4}])
        flags = ("--target", "cpu", "--dtype", "f32", "--buckets-from", workload)
        self.llmc("compile", "gone.mlir", "-o", "before/model.llmc", *flags)
        buckets = self.inspect(self.scratch / "before/model.llmc")["length_buckets"]
        (self.scratch / "gone.mlir").unlink()
        workload.unlink()
        shutil.move(self.scratch / "before", self.scratch / "after")
        self.llmc("compile", "after/model.llmc", "-o", "new.llmc")
        self.assertEqual(self.inspect(self.scratch / "new.llmc")["length_buckets"], buckets)
        self.assert_scores(self.scratch / "new.llmc", LLAMA)

    def test_a_layout_map_travels_with_it_and_another_device_keeps_the_target(self) -> None:
        layout = self.scratch / "layout.json"
        layout.write_text('{".*up_proj.weight": ["model", null]}')
        first = self.compile(LLAMA, "--mesh", "model=2", "--layout", layout, "--device", "h100")
        layout.unlink()
        self.llmc("compile", first, "-o", "second.llmc", "--device", "a100")
        before, after = self.inspect(first), self.inspect(self.scratch / "second.llmc")
        self.assertEqual(after["routines"], before["routines"])
        self.assertIn("--device=a100", self.llmc("inspect", "second.llmc"))

    def test_its_module_can_be_had_back(self) -> None:
        self.llmc("import", self.compile(LLAMA), "-o", "back.mlir")
        self.assert_scores(self.compile("back.mlir", name="back.llmc"), LLAMA)

    def test_an_artifact_without_a_source_says_what_to_compile(self) -> None:
        old = ROOT / "test/fixtures/releases/0.1.0/int8.llmc"
        self.assert_refused(["int8.llmc", "no source", ".mlir"], "compile", old, "-o", "new.llmc")
        self.assertFalse((self.scratch / "new.llmc").exists())
