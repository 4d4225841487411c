"""Each shape of row is learnt as TRL learns it, and reads the same from every form of file."""

import csv
import gzip
import io
import json
import shutil
import subprocess
from pathlib import Path

from harness import BIN, Fixture, Json, Word
from training_harness import LLAMA, LOSS_TOLERANCE, TrainingTest, losses

SFT = Fixture("sft")
SHAPES = {key: case for key, case in SFT.expected.items() if key.startswith("shape ")}
CHATS = SHAPES["shape messages"]["rows"]
PAIRS = [
    {"prompt": 'A 5" nail, or two;', "completion": " one\n\nmore\t"},
    {"prompt": '"Quoted"', "completion": "007 "},
]


def table(rows: list[Json], separator: str = ",", header: list[str] | None = None) -> str:
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator)
    writer.writerow(header or rows[0])
    for row in rows:
        writer.writerow(x if isinstance(x, str) else json.dumps(x) for x in row.values())
    return text.getvalue()


class RowsTest(TrainingTest):
    def setUp(self) -> None:
        super().setUp()
        self.base, positions = self.copy(LLAMA), SFT.expected["positions"]
        shutil.copytree(SFT.folder, self.base, dirs_exist_ok=True)
        self.edit_json(self.base / "config.json", max_position_embeddings=positions)
        self.artifact = self.compile(self.base, "--train", "full", "--max-seq-len", positions)

    def write(self, name: str, content: str | bytes) -> Path:
        path = self.scratch / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def showing(self, data: Word, *flags: Word) -> list[Word]:
        return ["train", self.artifact, "--data", data, "--show-rows", 10**6, *flags]

    def shown(self, data: Word, *flags: Word) -> list[Json]:
        return self.lines(*self.showing(data, *flags))

    def piped(self, content: bytes, *flags: Word) -> list[Json]:
        words = map(str, (BIN / "llmc", *self.showing("-", "--json", *flags)))
        done = subprocess.run([*words], input=content, capture_output=True, check=False)
        self.assertEqual(done.returncode, 0, done.stderr)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def training(self, data: Word, *flags: Word) -> list[Word]:
        return ["train", self.artifact, "--data", data, "-o", self.output, "--no-shuffle", *flags]


class Shapes(RowsTest):
    def test_tokens_masks_and_losses_are_trls(self) -> None:
        recipe = [word for key, x in SFT.expected["recipe"].items() for word in (f"--{key}", x)]
        for name, case in SHAPES.items():
            with self.subTest(name):
                data, flags = self.requests(case["rows"]), case.get("flags", [])
                rows = self.shown(data, *flags)
                for row, tokens, mask in zip(rows, case["tokens"], case["mask"], strict=True):
                    # Nothing predicts the first token, and nothing is learnt from an unlearnt end.
                    end = mask.rindex("1") + 1
                    self.assertEqual(row["tokens"], tokens[:end])
                    self.assertEqual("".join(map(str, row["mask"])), "0" + mask[1:end])
                got = losses(self.lines(*self.training(data, "--overwrite", *recipe, *flags)))
                for loss, wanted in zip(got, case["loss"], strict=True):
                    self.assertAlmostEqual(loss, wanted, delta=LOSS_TOLERANCE)
                as_table = table(case["rows"], ";").encode()
                self.assertEqual(self.piped(as_table, *flags), rows)

    def test_rows_are_shown_without_weights_or_an_output(self) -> None:
        (self.base / "model.safetensors").unlink()
        data = self.requests([{"messages": CHATS[1]["messages"][1:]}, {"text": "Unseen"}])
        done = self.attempt("train", self.artifact, "--data", data, "--show-rows", 1)
        self.assertEqual(
            done.stdout.splitlines(),
            [
                "row 1: 69 tokens, 11 learnt",
                r'  context "<s><turn>user\nName a river<end>\n<turn>assistant\n"',
                r'  learnt  "The Nile<end>"',
                r'  context "\n<turn>user\nAdd them<end>\n<turn>assistant\n"',
                r'  learnt  "5<end>"',
            ],
        )
        self.assertIn("rows 2, target tokens 18", done.stderr)
        self.assert_refused(["--output"], "train", self.artifact, "--data", data)

    def test_text_goes_before_an_output_aloud(self) -> None:
        wanted = self.shown(self.requests([{"text": "QA"}]))
        data = self.requests([{"instruction": "Q", "output": "A", "text": "QA"}])
        done = self.attempt(*self.showing(data, "--json"))
        self.assertEqual([json.loads(done.stdout)], wanted)
        self.assertIn("--columns output=output", done.stderr)

    def test_a_long_conversation_is_refused_or_keeps_the_answers_that_fit(self) -> None:
        [short] = self.shown(self.requests(CHATS[2:3]))
        data, limit = self.requests(CHATS[4:5]), len(short["tokens"])
        self.assert_refused(["line 1", "--skip-long-rows"], *self.showing(data, "--seq-len", limit))
        done = self.attempt(*self.showing(data, "--seq-len", limit, "--skip-long-rows", "--json"))
        self.assertEqual(json.loads(done.stdout), short)
        self.assertIn("only in the answers that fit (line 1)", done.stderr)

    def test_columns_choose_among_shapes(self) -> None:
        data = self.requests([{"prompt": "Q", "completion": "A"}])
        plain, chat = self.shown(data), self.shown(data, "--system", "S")
        data = self.requests([{"text": "Q", "prompt": "Q", "chosen": "A", "system": "S"}])
        self.assertEqual(self.shown(data, "--columns", "completion=chosen"), plain)
        columns = "prompt=Text,completion=chosen,system=system"
        self.assertEqual(self.shown(data, "--columns", columns, "--chat"), chat)

    def test_each_column_is_read_once_and_in_any_case(self) -> None:
        row = {"instruction": "Sum", "input": "2 and 3", "output": "5"}
        wanted = self.shown(self.requests([row]))
        self.assertEqual(
            self.shown(self.requests([{"instruction": "Sum", "Input": "2 and 3", "output": "5"}])),
            wanted,
        )
        wanted = self.shown(self.requests([{"instruction": "Sum", "output": "5"}]))
        data = self.requests([{"input": "Sum", "output": "5"}])
        self.assertEqual(self.shown(data, "--columns", "instruction=input"), wanted)
        row = {"prompt": "Hi", "completion": [{"role": "assistant", "content": "Yo"}]}
        self.assertEqual(self.piped(table([row]).encode()), self.shown(self.requests([row])))

    def test_what_cannot_be_learnt_is_named(self) -> None:
        pair = {"prompt": "Q", "completion": "A"}
        alpaca = {"instruction": "Q", "output": "A"}
        for row, flags, causes in (
            ({"prompt": "Q", "chosen": "A", "rejected": "B"}, (), ["preference", "--columns"]),
            (pair | {"label": False}, (), ["label", "preference"]),
            ({"q": "Q", "a": "A"}, (), ['"q", "a"', "--columns"]),
            ({"q": "Q", "a": "A"}, ("--columns", "prompt=q,completion=b"), ['"b"', '"q", "a"']),
            (pair, ("--columns", "text=body"), ["--columns", "body"]),
            (pair, ("--columns", "question=prompt"), ['"question" is no key']),
            (pair, ("--columns", "text=a,prompt=b"), ["text and prompt"]),
            (pair, ("--columns", "text"), ["KEY=COLUMN"]),
            (alpaca | {"system": "S"}, (), ["system", "--chat"]),
            (alpaca | {"history": [["P", "R"]]}, (), ["history"]),
            ({"q": "Q", "completion": "A", "label": False}, ("--columns", "prompt=q"), ["label"]),
            ({"text": "A"}, ("--columns", "prompt=text,completion=summary"), ['"summary"']),
            (
                {"prompt": "Q", "chosen": [{"role": "user", "content": "Q"}]},
                ("--columns", "completion=chosen"),
                ["messages=chosen"],
            ),
            ({"text": "A"}, ("--chat",), ["--chat", "has none"]),
            (CHATS[1], ("--system", "S"), ["--system", "its own"]),
        ):
            with self.subTest(row=row, flags=flags):
                self.assert_refused(causes, *self.showing(self.requests([row]), *flags))


class Files(RowsTest):
    def test_every_form_gives_the_same_rows(self) -> None:
        wanted = self.shown(self.requests(PAIRS))
        lines = [json.dumps(row) + "\n" for row in PAIRS]
        excel = table(PAIRS, ";", ["Prompt ", "COMPLETION"]).replace("one\n\n", "one\r\n\r\n")
        wide = [{"": "0"} | row | {"notes": ""} for row in PAIRS]
        padded = "".join(
            ", ".join('"' + cell.replace('"', '""') + '"' for cell in row.values()) + "  \n"
            for row in PAIRS
        )
        for name, content in {
            "a.jsonl": "".join(lines),
            "list.json": json.dumps(PAIRS),
            "indented.json": json.dumps(PAIRS, indent=2),
            "objects.json": "".join(json.dumps(row, indent=2) for row in PAIRS),
            "a.csv": table(PAIRS),
            "a.tsv": table(PAIRS, "\t"),
            "tabs.txt": table(PAIRS, "\t"),
            "EXCEL.CSV": "\ufeffsep=;\r\n" + excel + ";\r\n\r\n",
            "titled.csv": "My rows,,,\nSaved,today,,\n\n" + table(wide),
            "padded.csv": "prompt, completion\n" + padded,
            "joined.csv": table(PAIRS[:1]) + "\ufeff" + table(PAIRS[1:]),
            "rejoined.csv": table(PAIRS[:1]) + table(PAIRS[1:], header=["Prompt", "Completion"]),
            "wrapped.csv": table([row | {"Notes\n(any)": ""} for row in PAIRS]),
            "bare.tsv": table(PAIRS, "\t").replace('"A 5"" nail, or two;"', PAIRS[0]["prompt"]),
        }.items():
            with self.subTest(name):
                packed = gzip.compress(content.encode())
                self.assertEqual(self.shown(self.write(name, content)), wanted)
                self.assertEqual(self.shown(self.write(name + ".gz", packed)), wanted)
                self.assertEqual(self.piped(packed), wanted)
        members = b"".join(gzip.compress(line.encode()) for line in lines)
        self.assertEqual(self.piped(members + bytes(9)), wanted)
        own = self.write("own.csv", table(PAIRS[1:], header=["q", "a"]))
        flags = ("--data", own, "--columns", "prompt=q,completion=a")
        self.assertEqual(self.shown(self.write("first.jsonl", lines[0]), *flags), wanted)

    def test_a_header_with_an_empty_name_keeps_its_table_and_its_spaces(self) -> None:
        wanted = self.shown(self.requests([{"text": "  A "}, {"text": " B"}]))
        for content in (b",text\n0,  A \n1, B\n", b"text;\r\n  A ;\r\n B;\r\n"):
            self.assertEqual(self.piped(content), wanted)

    def test_no_character_is_split_between_blocks(self) -> None:
        rows = [{"text": "A\nB", "note": "é€😀"}] * 8000
        [one] = self.shown(self.requests(rows[:1]))
        # Each row has 19 bytes, so the ends of 19 blocks fall at every place in one.
        text = "text,note\r\n" + '"A\r\nB",é€😀x\r\n' * 66000
        done = self.attempt("train", self.artifact, "--data", "-", "--show-rows", 1, stdin=text)
        self.assertIn(f"rows 66000, target tokens {66000 * sum(one['mask'])}", done.stderr)
        self.assertEqual(self.piped(json.dumps(rows, ensure_ascii=False).encode()), [one] * 8000)

    def test_prose_stays_prose(self) -> None:
        for text in (
            "Well, it rained.\nThen, it stopped.\nSo, we left.\n",
            "A title\nText\nMore of it\n",
            "Pictures, text, and more\nare in it.\n",
            "[1] A note\n",
            "\tx = 1;\n\ty = 2;\n",
        ):
            wanted = self.shown(self.requests([{"text": text}]))
            self.assertEqual(self.piped(text.encode()), wanted, text)
        [row] = self.shown(self.write("a.csv", "a,b\n1,2\n"), "--data-format", "text")
        self.assertEqual(row["text"], "<s>a,b\n1,2\n<end>")

    def test_what_cannot_be_read_is_named(self) -> None:
        head, packed = "prompt,completion\nQ,A\n", gzip.compress(table(PAIRS).encode())
        for name, content, causes in (
            ("a.csv", "question,answer\nQ,A\n", ['"question", "answer"', "--columns"]),
            ("a.txt", "question;answer\nQ;A\n", ["a table", "--data-format text", "--columns"]),
            ("a.txt", "Name a river\tThe Nile\nName a city\tRome\n", ["a table"]),
            ("a.txt", "q,a\nWhat,A cat\nWho,Me, of course\nWhy,So\nHow,Thus\n", ["a table"]),
            ("a.txt", 'q\ta\n"Hi" he said\tA cat\nWho\tMe\n', ["a table"]),
            ("a.md", "Notes\n\n| instruction | output |\n|---|---|\n", ["line 3", "--data-format"]),
            ("a.csv", head + "completion,prompt\nA,Q\n", ["line 3", "another order"]),
            ("a.csv", head + "," * 70000, ["line 3", "65536 cells"]),
            ("a.csv", "instruction,output,history\nQ,A,[[1]]\n", ["history"]),
            ("a.txt", "Text\nA line\n", ["line 1", "--data-format"]),
            ("a.csv", "id,kind,body\n1,text,A\n2,text,B\n", ['"id", "kind", "body"']),
            ("a.csv", "prompt,chosen,rejected\nQ,A,B\n", ["preference"]),
            ("a.csv", "prompt,completion\n", ["no rows"]),
            ("a.csv", "text,Text\nA,B\n", ["2 columns", '"text"']),
            ("a.csv", head + "Q, and more,A\n", ["line 3", "3 cells", "quotes"]),
            ("a.csv", head + "Q\n", ["line 3", "1 of the header's 2"]),
            ("a.csv", head + '"Q,A\nQ,A\n', ["line 3", "never closes"]),
            ("a.csv", head + '"Q" he said,A\n', ["line 3", "after the closing"]),
            ("a.csv", (head + "é,A\n").encode("cp1252"), ["line 3", "CSV UTF-8"]),
            ("a.csv", "messages\n[{'role': 'user'}]\n", ["line 2", "messages", "JSON"]),
            ("a.csv.gz", packed[:-9], ["gzip", "cut off"]),
            ("a.csv.gz", packed[:-8] + bytes(8), ["gzip", "damaged"]),
            ("a.csv.gz", packed + b"Q,A\n", ["follows the gzip data"]),
            ("a.json", json.dumps(PAIRS)[:-1], ["ends before"]),
            ("a.json", json.dumps(PAIRS)[:-9], ["row 2", "ends before"]),
            ("a.txt", '["A", "B"]', ["expected an object"]),
            ("a.txt", '# rows\n{"text": "A"}\n', ["line 2", "JSON"]),
            ("a.txt", "AB".encode("utf-16-le"), ["NUL", "UTF-16"]),
            ("a.parquet", b"PAR1\x15\x04", ["Parquet", "llmc.train"]),
            ("a.xlsx", b"PK\x03\x04", ["workbook", "CSV"]),
        ):
            with self.subTest(content):
                self.assert_refused([name, *causes], *self.showing(self.write(name, content)))
        self.assert_refused(["folder"], *self.showing(self.base))
        self.assert_refused(["only once"], *self.showing("-", "--eval-data", "-"))
        done = self.attempt(*self.showing(self.write("a.csv", head + "Unanswered,\n,Unasked\n")))
        self.assertIn("left out (line 3)", done.stderr)
        self.assertIn("empty prompt (line 4)", done.stderr)
        data = self.write("a.csv", "system,prompt,completion\nS,Q,A\n")
        self.assertIn("system=system", self.attempt(*self.showing(data, "--chat")).stderr)


class Runs(RowsTest):
    def test_a_validation_file_gives_the_losses_of_held_out_rows(self) -> None:
        flags = ("--overwrite", "--steps", 5, "--batch", 2, "--lr", 1e-3, "--eval-every", 2)
        split = self.lines(*self.training(self.requests(CHATS), *flags, "--eval-fraction", 0.34))
        held = self.write("held.csv", table(CHATS[4:]))
        words = self.training(self.requests(CHATS[:4]), *flags, "--eval-data", held)
        own = self.lines(*words)
        self.assertEqual([line["step"] for line in own if "eval_loss" in line], [0, 2, 4, 5])
        for key in ("loss", "eval_loss"):
            self.assertEqual([line.get(key) for line in own], [line.get(key) for line in split])
        self.assert_refused(["--eval-data", "--eval-fraction"], *words, "--eval-fraction", 0.5)

    def test_a_run_with_joined_answers_resumes(self) -> None:
        words = self.training(self.requests(CHATS), "--batch", 2, "--lr", 1e-3)
        unbroken = losses(self.lines(*words, "--steps", 3))
        self.lines(*words, "--steps", 1, "--overwrite")
        self.assertEqual(losses(self.lines(*words, "--steps", 3, "--resume")), unbroken[1:])

    def test_a_run_with_a_row_for_each_turn_keeps_them(self) -> None:
        chat = CHATS[2]["messages"]
        turns = [{"prompt": chat[:end], "completion": [chat[end]]} for end in (1, 3, 5)]
        flags = ("--batch", 1, "--lr", 1e-3, "--steps")
        unbroken = losses(self.lines(*self.training(self.requests(turns), *flags, 4)))
        self.lines(*self.training(self.requests(turns), *flags, 1, "--overwrite"))
        # What release 0.1.0 recorded for this conversation.
        record = self.output / "training_state/run.json"
        run = json.loads(record.read_text())["run"] | {
            "the data": "3 rows with hash ce44160c04917a15"
        }
        self.edit_json(record, run=run)
        resumed = self.lines(*self.training(self.requests(CHATS[2:3]), *flags, 4, "--resume"))
        self.assertEqual(losses(resumed), unbroken[1:])
