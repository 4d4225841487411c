"""What OpenAI's own client gets from the server, on any target and mesh."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jsonschema
import openai
from harness import NEW_TOKENS, TOLERANCE, Fixture, Word

from serving.server import END, LLAMA, Server, ServerTest

HELLO = [{"role": "user", "content": "hello there, and good day"}]
IDS = {"return_token_ids": True, "ignore_eos": True}
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 4},
        "age": {"type": "integer", "minimum": 0, "maximum": 99},
        "pet": {"enum": ["cat", None]},
    },
    "required": ["name", "age", "pet"],
}
TOOLS = [
    {"type": "function", "function": {"name": "add", "parameters": PERSON}},
    {"type": "function", "function": {"name": "wait"}},
]
ADAPTERS = [Fixture("adapters/llama-plain"), Fixture("adapters/llama-other")]


class ClientTest(ServerTest):
    def start(self, *flags: Word, target: str = "cpu", length: int = 256) -> openai.OpenAI:
        self.artifact = self.compile(
            self.chat_model(), "--max-seq-len", length, *flags, target=target
        )
        return self.connect(self.serve(self.artifact))

    def connect(self, server: Server) -> openai.OpenAI:
        self.server = server
        return self.enterContext(openai.OpenAI(base_url=server.url, api_key="none", max_retries=0))

    def assert_completes(self, client: openai.OpenAI) -> None:
        rows = LLAMA.expected["generate"]
        prompts = [row["prompt"] for row in rows]
        reply = client.completions.create(
            model="", prompt=prompts, max_tokens=NEW_TOKENS, extra_body=IDS
        )
        self.assertEqual(
            [each.token_ids for each in reply.choices], [row["greedy"] for row in rows]
        )
        self.assertEqual(reply.usage.prompt_tokens, sum(map(len, prompts)))

    def assert_echoes(
        self, client: openai.OpenAI, fixture: Fixture = LLAMA, model: str = ""
    ) -> None:
        """As lm-eval asks, and reads the reply."""
        rows = fixture.expected["score"]
        prompts = [row["tokens"] for row in rows]
        reply = client.completions.create(
            model=model, prompt=prompts, echo=True, logprobs=1, max_tokens=1, temperature=0
        )
        for choice, row in zip(reply.choices, rows, strict=True):
            first, *scores, new = choice.logprobs.token_logprobs
            self.assertIsNone(first)
            self.assertEqual(new, max(choice.logprobs.top_logprobs[-1].values()))
            tops = choice.logprobs.top_logprobs[1:-1]
            for got, wanted, top in zip(scores, row["logprobs"], tops, strict=True):
                self.assertAlmostEqual(got, wanted, delta=TOLERANCE)
                self.assertEqual(got == max(top.values()), len(top) == 1)

    def assert_streams(self, client: openai.OpenAI) -> None:
        ask = {
            "model": "",
            "messages": HELLO,
            "max_tokens": 12,
            "temperature": 1,
            "seed": 3,
            "n": 2,
        }
        whole = client.chat.completions.create(**ask)
        *chunks, last = client.chat.completions.create(
            **ask, stream=True, stream_options={"include_usage": True}
        )
        for choice in whole.choices:
            own = [each for chunk in chunks for each in chunk.choices if each.index == choice.index]
            self.assertEqual(
                "".join(each.delta.content or "" for each in own), choice.message.content
            )
            self.assertEqual(
                (own[0].delta.role, own[-1].finish_reason), ("assistant", choice.finish_reason)
            )
        self.assertNotEqual(*(choice.message.content for choice in whole.choices))
        self.assertEqual((last.choices, last.usage.total_tokens), ([], whole.usage.total_tokens))
        self.assertEqual(last.usage.prompt_tokens_details.cached_tokens, 16)

    def assert_biases(self, client: openai.OpenAI) -> None:
        """Each pick is the best of the model's log-probabilities, after OpenAI's formula."""
        bias = {7: 2.5, END: -100}
        reply = client.completions.create(
            model="",
            prompt=[1, 2, 3],
            max_tokens=20,
            logprobs=20,
            logit_bias=bias,
            frequency_penalty=0.4,
            presence_penalty=0.3,
            extra_body=IDS,
        )
        [choice] = reply.choices
        spelled = {
            self.server.ask("/detokenize", {"tokens": [token]})[1]["prompt"]: token
            for token in range(101)
        }
        for place, top in enumerate(choice.logprobs.top_logprobs):
            before = choice.token_ids[:place]
            scores = {spelled[text]: logprob for text, logprob in top.items()}
            for token in scores:
                scores[token] += (
                    bias.get(token, 0) - 0.4 * before.count(token) - 0.3 * (token in before)
                )
            self.assertEqual(choice.token_ids[place], max(scores, key=scores.get))
        self.assertIn(7, choice.token_ids)
        whole = [1, 2, 3, *choice.token_ids]
        [echo] = client.completions.create(
            model="", prompt=whole, echo=True, logprobs=0, max_tokens=0
        ).choices
        for got, wanted in zip(
            choice.logprobs.token_logprobs, echo.logprobs.token_logprobs[3:], strict=True
        ):
            self.assertAlmostEqual(got, wanted, delta=TOLERANCE)

    def assert_fits(self, client: openai.OpenAI, count: int) -> None:
        ask = {"model": "", "messages": HELLO, "temperature": 2, "seed": 1, "n": count}
        schema = {"type": "json_schema", "json_schema": {"name": "person", "schema": PERSON}}
        for choice in client.chat.completions.create(**ask, response_format=schema).choices:
            self.assertEqual(choice.finish_reason, "stop")
            jsonschema.validate(json.loads(choice.message.content), PERSON)
            self.assertEqual(list(json.loads(choice.message.content)), list(PERSON["properties"]))
        for choice in client.chat.completions.create(
            **ask, tools=TOOLS, tool_choice="required"
        ).choices:
            self.assertEqual((choice.finish_reason, choice.message.content), ("tool_calls", None))
            [call] = choice.message.tool_calls
            wanted = {"add": PERSON, "wait": {"const": {}}}[call.function.name]
            jsonschema.validate(json.loads(call.function.arguments), wanted)

    def assert_adapters_share_a_batch(self, *flags: Word, target: str = "cpu") -> None:
        """PEFT's answers, from requests that overlap and whose prompts are equal."""
        base = Fixture(ADAPTERS[0].expected["base"])
        artifact: Path = self.compile(base, *flags, "--max-seq-len", 96, target=target)
        named = [
            word for each in ADAPTERS for word in ("--adapter", f"{each.folder.name}={each.folder}")
        ]
        client = self.connect(self.serve(artifact, *named, "--name", "base", program="llmc"))
        models = {"base": base} | {each.folder.name: each for each in ADAPTERS}
        self.assertEqual([model.id for model in client.models.list()], list(models))
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda name: self.assert_echoes(client, models[name], name), models))
        prompt = list(range(40))
        replies = [
            client.completions.create(model=name, prompt=prompt, max_tokens=1)
            for name in [*models] * 2
        ]
        self.assertEqual(
            [reply.usage.prompt_tokens_details.cached_tokens for reply in replies],
            [0] * 3 + [32] * 3,
        )
        with self.assertRaises(openai.NotFoundError):
            client.completions.create(model="other", prompt=[1])
