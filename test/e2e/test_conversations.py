"""Every command renders a conversation alike, with the template that the weights were tuned on."""

import json

from harness import Json, Word
from training_harness import LLAMA, TrainingTest

TEMPLATE = (
    "{{ mode }}{% for tool in tools or [] %}{{ tool | join }}{% endfor %}"
    "{% for m in messages %}<{{ m.role[0] | upper }}>{{ m.content }};{% endfor %}"
    "{% if add_generation_prompt %}<A>{% endif %}"
)
QUESTION, ANSWER = {"role": "user", "content": "Q"}, {"role": "assistant", "content": "R"}


class Conversations(TrainingTest):
    def setUp(self) -> None:
        super().setUp()
        self.base = self.copy(LLAMA)
        self.edit_json(self.base / "generation_config.json", eos_token_id=100)
        (self.base / "chat_template.jinja").write_text("BASE")
        self.artifact = self.compile(self.base, "--train", "lora", "--max-seq-len", 32)
        self.template = self.scratch / "own.jinja"
        self.template.write_text(TEMPLATE)

    def assert_renders(self, request: Json, text: str, *flags: Word) -> None:
        path = self.requests([request, {"prompt": text}])
        got, wanted = self.lines("score", self.artifact, "--input", path, *flags)
        for own, other in zip(got["logprobs"], wanted["logprobs"], strict=True):
            self.assertAlmostEqual(own, other, delta=1e-4)

    def test_requests(self) -> None:
        own = ("--chat-template", self.template)
        extras = {"tools": [{"Z": 1, "B": 2}], "chat_template_kwargs": {"mode": "M"}}
        self.assert_renders({"messages": [QUESTION]} | extras, "MZB<U>Q;<A>", *own)
        self.assert_renders({"messages": [QUESTION, ANSWER]}, "<U>Q;<A>R;", *own)
        self.assertEqual(
            self.lines("score", self.artifact, "--prompt", "Q", *own),
            self.lines("score", self.artifact, "--prompt", "<U>Q;<A>"),
        )
        path = self.requests([{"prompt": "Q", "tools": []}])
        self.assertIn(
            '"tools" is for a', self.attempt("run", self.artifact, "--input", path).stderr
        )
        self.template.write_text("{% if %}")
        self.assert_refused(["own.jinja", "line 1"], "run", self.artifact, "--prompt", "Q", *own)

    def test_a_template_stays_with_what_was_trained_on_it(self) -> None:
        def train(*flags: Word) -> int:
            data = self.requests([{"messages": [QUESTION, ANSWER]}])
            [step] = self.lines("train", self.artifact, "--data", data, "--batch", 1, *flags)
            return step["tokens"]

        again, merged = self.scratch / "again", self.scratch / "merged"
        tokens = train("-o", self.output, "--chat-template", self.template)
        self.assertEqual(tokens, len("<U>Q;<A>R"))
        self.assertEqual(train("-o", again, "--adapter", self.output), tokens)
        self.llmc("merge", self.base, "--adapter", again, "-o", merged)
        for flags in (("--adapter", again), ("--weights", merged)):
            self.assert_renders({"messages": [QUESTION]}, "<U>Q;<A>", *flags)

    def test_a_run_whose_template_shows_the_time_resumes(self) -> None:
        self.template.write_text("{{ strftime_now('%M%S%f') }}" + TEMPLATE)
        data = self.requests([{"messages": [QUESTION, ANSWER]}])
        words = ("train", self.artifact, "--data", data, "-o", self.output, "--resume")
        for steps in (1, 2, 3):
            [step] = self.lines(*words, "--chat-template", self.template, "--steps", steps)
            self.assertEqual(step["step"], steps)

    def test_a_tokenizer_stays_with_what_was_trained_on_it(self) -> None:
        def first_loss(row: Json, *flags: Word) -> float:
            data = self.requests([row])
            return self.lines("train", self.artifact, "--data", data, "--batch", 1, *flags)[0][
                "loss"
            ]

        again, other, merged = (self.scratch / name for name in ("again", "other", "merged"))
        first_loss({"text": "QRS"}, "-o", self.output)
        tokenizer = json.loads((self.base / "tokenizer.json").read_text())
        ids = tokenizer["model"]["vocab"]
        ids["Q"], ids["R"] = ids["R"], ids["Q"]
        (self.output / "tokenizer.json").write_text(json.dumps(tokenizer))

        tokens = [ids[letter] for letter in "QRS"]
        self.assertEqual(
            first_loss({"text": "QRS"}, "-o", again, "--adapter", self.output),
            first_loss({"tokens": [*tokens, 100]}, "-o", other, "--adapter", self.output),
        )
        self.llmc("merge", self.base, "--adapter", again, "-o", merged)
        for flags in (("--adapter", self.output), ("--adapter", again), ("--weights", merged)):
            self.assert_renders({"tokens": tokens}, "QRS", *flags)
