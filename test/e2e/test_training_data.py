"""Each form of data trains on the right tokens. `score`, which transformers vouches for, judges."""

import json
import string
from collections.abc import Sequence
from pathlib import Path

from harness import Word
from training_harness import LLAMA, TrainingTest, losses

EOS = 100
# Capital letters and punctuation have no merges in the fixture's tokenizer.
PIECES = string.digits + string.ascii_letters + string.punctuation
TEMPLATE = (
    "{% for m in messages %}<{{ m.role[0] | upper }}>{{ m.content }}#;{% endfor %}"
    "{% if add_generation_prompt %}<A>{% endif %}"
)


def ids(text: str) -> list[int]:
    return [PIECES.index(character) for character in text]


class Data(TrainingTest):
    def setUp(self) -> None:
        super().setUp()
        self.base = self.copy(LLAMA)
        self.edit_json(self.base / "generation_config.json", eos_token_id=[EOS, *ids("#")])
        self.artifact = self.compile(self.base, "--train", "full", "--max-seq-len", 32)

    def write(self, name: str, content: str | bytes) -> Path:
        path = self.scratch / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def words(self, data: Word, *flags: Word) -> list[Word]:
        return ["train", self.artifact, "--data", data, "-o", self.output, "--overwrite", *flags]

    def assert_learns(
        self, data: Path, rows: Sequence[tuple[list[int], list[int]]], *flags: Word, batch: int = 0
    ) -> None:
        """Each row is its context and its targets. One step over all must have their loss."""
        [line] = self.lines(*self.words(data, "--batch", batch or len(rows), *flags))
        path = self.requests(context + targets for context, targets in rows)
        answers = self.lines("score", self.artifact, "--input", path)
        scores = [
            score
            for answer, (_, targets) in zip(answers, rows, strict=True)
            for score in answer["logprobs"][-len(targets) :]
        ]
        self.assertAlmostEqual(line["loss"], -sum(scores) / len(scores), delta=1e-4)

    def test_text_ends_in_eos_and_only_completions_carry_loss(self) -> None:
        data = self.requests(
            [{"text": "HELLO"}, {"prompt": "WHO?", "completion": "ME", "id": 7}, [5, 6, 7]]
        )
        rows = [(ids("H"), [*ids("ELLO"), EOS]), (ids("WHO?"), [*ids("ME"), EOS]), ([5], [6, 7])]
        self.assert_learns(data, rows)

    def test_no_token_merges_across_the_end_of_a_prompt(self) -> None:
        data = self.requests([{"prompt": "Xt", "completion": "hY"}])
        self.assert_learns(data, [(ids("Xt"), [*ids("hY"), EOS])])

    def test_each_answer_of_a_conversation_is_learned(self) -> None:
        (self.base / "chat_template.jinja").write_text(TEMPLATE)
        turns = zip(("user", "assistant") * 2, ("Q", "RE", "W", "XY"), strict=True)
        data = self.requests([{"messages": [{"role": r, "content": c} for r, c in turns]}])
        rows = [(ids("<U>Q#;<A>"), ids("RE#")), (ids("<U>Q#;<A>RE#;<U>W#;<A>"), ids("XY#"))]
        self.assert_learns(data, rows, batch=1)
        data = self.requests([{"prompt": "Q", "completion": "RE"}])
        self.assert_learns(data, [(ids("<S>Z#;<U>Q#;<A>"), ids("RE#"))], "--system", "Z")

    def test_long_text_is_split_and_every_token_is_a_target_once(self) -> None:
        rows = [(ids("A"), ids("BCDE")), (ids("E"), ids("FGHI")), (ids("I"), [*ids("J"), EOS])]
        self.assert_learns(self.write("book.txt", "ABCDEFGHIJ"), rows, "--seq-len", 4)
        data = self.requests([{"text": "ABCDEFGHIJ"}])
        self.assertIn(
            "split into pieces (line 1)", self.attempt(*self.words(data, "--seq-len", 4)).stderr
        )
        self.assert_learns(data, rows, "--seq-len", 4)

    def test_a_long_answer_is_refused_or_left_out_aloud(self) -> None:
        data = self.requests([[1, 2], {"prompt": "A" * 30, "completion": "BCD"}, [3]])
        self.assert_refused(["requests.jsonl", "line 2", "33", "32"], *self.words(data))
        done = self.attempt(*self.words(data, "--skip-long-rows"))
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("1 row longer than 32 tokens, left out (line 2)", done.stderr)
        self.assertIn("1 row with no token to predict, left out (line 3)", done.stderr)

    def test_files_as_people_save_them(self) -> None:
        rows = [{"text": "ONE"}, {"text": "TWO"}]
        plain = losses(self.lines(*self.words(self.requests(rows))))
        lines = "\r\n\r\n".join(map(json.dumps, rows))
        for name, content in (
            ("a b.txt", "\ufeff" + lines),
            ("a.json", json.dumps(rows, indent=2)),
        ):
            self.assertEqual(losses(self.lines(*self.words(self.write(name, content)))), plain)
        self.assertEqual(losses(self.lines(*self.words("-"), stdin=lines)), plain)

    def test_bad_rows_name_their_line(self) -> None:
        for row, cause in (
            ('{"tokens": [1, 101]}', "101"),
            ('{"tokens": [1, 2.5]}', "2.5"),
            ('{"text": 5}', "string"),
            ('{"text": "A", "tokens": [1]}', "both"),
            ('{"prompt": "A"}', "completion"),
            ('{"completion": "A"}', "prompt"),
            ("[1, 2]", "object"),
            ('{"text": "A"', "column"),
        ):
            data = self.write("rows.jsonl", '{"tokens": [1, 2]}\n\n' + row)
            self.assert_refused(["rows.jsonl", "line 3", cause], *self.words(data))
        for content, cause in (
            (b" \n", "empty"),
            ("AB".encode("utf-16"), "UTF-16"),
            (b"\xe9", "UTF-8"),
        ):
            self.assert_refused(["book.txt", cause], *self.words(self.write("book.txt", content)))
        self.assertFalse(self.output.exists())

    def test_an_epoch_has_every_row_once_in_an_order_from_the_seed(self) -> None:
        data = self.requests([1] * length for length in range(2, 12))

        def lengths(*flags: Word) -> list[int]:
            lines = self.lines(*self.words(data, "--batch", 1, "--epochs", 2, *flags))
            return [line["tokens"] for line in lines if "loss" in line]

        first, every = lengths("--seed", 1), list(range(1, 11))
        self.assertEqual((sorted(first[:10]), sorted(first[10:])), (every, every))
        self.assertNotEqual(first[:10], first[10:])
        self.assertEqual(lengths("--seed", 1), first)
        self.assertNotEqual(lengths("--seed", 2), first)
        self.assertEqual(lengths("--no-shuffle"), every * 2)
        self.assertEqual(len(set(lengths("--eval-fraction", 0.3))), 7)
