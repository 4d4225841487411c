"""No name, from a model, a file or a path, takes a control character to the terminal or a file."""

import csv
import io
import json
import os
import subprocess

from harness import BIN, EXAMPLE, Fixture, LlmcTest, Word

TEXT = "na\x1b[31m\x07\r\n\t\x7f\x9b\x85mé"
NAME = TEXT.encode() + b"\x9b\xff"
LLAMA = Fixture("llama")


class Names(LlmcTest):
    def assert_clean(self, output: bytes) -> str:
        text = output.decode()
        self.assertNotRegex(text, "[\0-\t\v-\x1f\x7f-\x9f]")
        self.assertNotRegex(text, "\n[?]*mé", "the name's line break was kept")
        return text

    def clean(self, *words: Word, code: int = 0) -> str:
        done = subprocess.run(
            [BIN / "llmc", *map(str, words)],
            cwd=self.scratch,
            env=self.environment,
            capture_output=True,
            check=False,
        )
        self.assertEqual(done.returncode, code, done.stderr)
        errors = self.assert_clean(done.stderr)
        self.assertEqual(errors.count("error: "), int(code != 0))
        return self.assert_clean(done.stdout) + (errors if code else "")

    def model(self, name: bytes = NAME) -> str:
        """The name is that of the model, of a weight, and of a scope with a row of its own."""
        quoted = '"' + "".join(f"\\{byte:02X}" for byte in name) + '"'
        text = EXAMPLE.read_text().replace('"parallel-block"', quoted)
        text = text.replace(
            "  %x1 = transformer.layer 0 @block(%x0,",
            f"  %w = transformer.weight {quoted} : tensor<64x64xf32>\n"
            f"  %in = transformer.linear %x0, %w {{scope = {quoted}}}"
            " : !hidden, tensor<64x64xf32>\n"
            "  %x1 = transformer.layer 0 @block(%in,",
        )
        (self.scratch / "odd.mlir").write_text(text)
        return "odd.mlir"

    def test_reports_on_a_model(self) -> None:
        model = self.model()
        for flags in ((), ("--csv",), ("--html",), ("--json",)):
            self.assertIn("[31m", self.clean("flops", model, *flags))
        for name in ("a.txt", "a.csv", "a.html", "a.json"):
            self.clean("flops", model, "-o", name)
            self.assertIn("[31m", self.assert_clean((self.scratch / name).read_bytes()))
        self.assertTrue(json.loads(self.clean("flops", model, "--json"))["model"].startswith(TEXT))
        for flags in ((), ("--json",)):
            self.clean("plan", model, "--devices", 2, *flags)
        self.assertIn("[31m", self.clean("compile", model, "--compile-to", "input"))

    def test_no_cell_is_a_formula(self) -> None:
        for name in (b"=1", b"+1", b"-1", b"@a", b" =1", b"\t=1", b"\r=1", b"\n=1", b'a"\n=1'):
            rows = list(csv.reader(io.StringIO(self.clean("flops", self.model(name), "--csv"))))
            self.assertEqual(len({len(row) for row in rows}), 1)
            self.assertFalse(
                [cell for row in rows for cell in row if cell.lstrip()[:1] in [*"=+-@"]]
            )

    def test_reports_on_an_artifact(self) -> None:
        artifact = self.compile(self.model(), "--random-weights")
        bench = ("bench", artifact, "--batch", 1, "--prompt-len", 2, "--new-tokens", 2, "--profile")
        for words in (("inspect", artifact), bench):
            self.assertIn("na?[31m", self.clean(*words))
            self.assertTrue(json.loads(self.clean(*words, "--json"))["model"].startswith(TEXT))
        run = ("run", artifact, "--input", self.requests([[1]]), "--weights", LLAMA.folder)
        self.clean(*run, code=1)

    def test_the_pass_drivers_diagnostics(self) -> None:
        module = EXAMPLE.read_text() + '"transformer.a\\1B[31m\\C2\\9B"() : () -> ()'
        done = self.attempt(program="llmc-opt", stdin=module)
        self.assertIn("transformer.a?[31m?", self.assert_clean(done.stderr.encode()))

    def test_errors_and_notes(self) -> None:
        path = os.fsdecode(NAME)
        broken = self.scratch / f"{path}.mlir"
        broken.write_text('"a\\1B[31m\\C2\\9B"() : () -> ()')
        checkpoint = self.copy(LLAMA, path)
        artifact = self.compile(checkpoint, "--train", "lora")
        self.assertIn("[31m", self.clean("inspect", artifact))
        data = self.requests([[1, 2, 3]]).rename(checkpoint / "rows.jsonl")
        self.clean("train", artifact, "--data", data, "--steps", 1, "-o", f"{path}.tuned")
        self.assert_clean((self.scratch / f"{path}.tuned/adapter_config.json").read_bytes())
        self.edit_json(checkpoint / "config.json", model_type=TEXT, architectures=[TEXT])
        for words, code, lines in (
            (("inspect", f"{path}.llmc"), 1, 1),
            (("compile", broken), 1, 3),  # With the file's line and a caret.
            (("import", checkpoint), 1, 1),
            (("models", path), 2, 1),
        ):
            error = self.clean(*words, code=code)
            self.assertIn("[31m", error)
            self.assertEqual(error.count("\n"), lines, error)
