"""A random model writes whatever its grammar allows, so it finds what a grammar wrongly allows."""

import json

import jsonschema
import openai

from serving.checks import HELLO, PERSON, ClientTest
from serving.server import TEMPLATE

SHORT = {"type": "string", "maxLength": 9}
PROPERTIES = {
    "short": SHORT,
    "code": {"$ref": "#/$defs/Code"},
    "maybe": {"anyOf": [{"type": "string", "enum": ["x"]}, {"type": "null"}]},
    "seven": {"const": "7"},
    "digits": {"type": "string", "pattern": r"^\d{3}$"},
    "day": {"type": "string", "format": "date", "pattern": r"^2024-01-1\d$"},
    "any": {"type": "string", "pattern": "^a[^x].z$"},
    "count": {"type": "integer", "minimum": -3, "maximum": 9},
    "list": {"type": "array", "items": {"type": "boolean"}, "maxItems": 2},
}
RECORD = {
    "type": "object",
    "$defs": {"Code": {"type": "string", "enum": ["1", "b c"]}},
    "properties": PROPERTIES,
    "required": list(PROPERTIES),
}
CHAIN = {str(link): {"$ref": f"#/$defs/{link + 1}"} for link in range(3000)}
REFUSED = [
    ({"type": "array", "uniqueItems": True}, "uniqueItems"),
    ({"not": {"type": "null"}}, "not"),
    ({"properties": {"a": {"minimum": 3}}}, "minimum"),
    ({"enum": [1, 9], "minimum": 3}, "minimum"),
    ({"type": "object", "minProperties": 2}, "minProperties"),
    (PERSON | {"anyOf": [{"required": ["name"]}]}, "anyOf"),
    ({"type": "string", "pattern": r"^C:\\[a-z]$"}, "backslash"),
    ({"type": "string", "pattern": "^é.$"}, "ASCII"),
    ({"$ref": "#/components/a", "components": {"a": {"not": {}}}}, "URI"),
    ({"enum": ["x" * 200_000]}, "limit"),
    ({"type": "string", "pattern": ".*" * 3000}, "regular expressions"),
    ({"properties": {f"p{each}": {} for each in range(4000)}}, "optional properties"),
    ({"$ref": "#/$defs/0", "$defs": CHAIN}, "more than 512"),
]
LISTED = "<｜tool▁sep｜>"  # noqa: RUF001
FENCED = LISTED + "' + tool['function']['name']"
SAMPLES = {"model": "", "messages": HELLO, "temperature": 3, "top_p": 1, "seed": 1, "n": 40}


def format_of(schema: dict) -> dict:
    return {"type": "json_schema", "json_schema": {"schema": schema}}


class Formats(ClientTest):
    def setUp(self) -> None:
        super().setUp()
        self.artifact = self.compile(self.chat_model(), "--max-seq-len", 1024)

    def start_with(self, signature: str = "") -> openai.OpenAI:
        template = self.scratch / "template.jinja"
        template.write_text(f"{{# {signature} #}}" + TEMPLATE.replace("<tool_call>", ""))
        return self.connect(self.serve(self.artifact, "--top-k", 0, "--chat-template", template))

    def test_answers_fit(self) -> None:
        reply = self.start_with().chat.completions.create(
            **SAMPLES, response_format=format_of(RECORD)
        )
        for choice in reply.choices:
            jsonschema.validate(json.loads(choice.message.content), RECORD)

    def assert_calls_fit(self, signature: str, schema: dict) -> None:
        reply = self.start_with(signature).chat.completions.create(
            **SAMPLES,
            tools=[{"type": "function", "function": {"name": "f", "parameters": schema}}],
            tool_choice="required",
            extra_body={"chat_template_kwargs": {"thinks": True}},
        )
        for choice in reply.choices:
            [call] = choice.message.tool_calls
            jsonschema.validate(json.loads(call.function.arguments), schema)
            self.assertNotIn("reasoning", choice.message.model_extra)

    def test_forced_calls_fit_and_start_at_once_in_each_notation(self) -> None:
        signatures = ("<parameter=", "<arg_key>", "<|tool_call_start|>", "[ARGS]", "[TOOL_CALLS]")
        for signature in (*signatures, "<|channel|>", "<|start_header_id|>", ""):
            with self.subTest(signature):
                self.assert_calls_fit(signature, RECORD)

    def test_deepseeks_notations(self) -> None:
        path = self.scratch / "checkpoint/tokenizer.json"
        text = path.read_text().replace('"<think>"', '"`"')
        for spare, needed in zip(
            ("<tool_call>", "</tool_call>"), (LISTED[1], LISTED[6]), strict=True
        ):
            text = text.replace(json.dumps(spare), json.dumps(needed))
        tokenizer = json.loads(text)
        tokenizer["added_tokens"][2]["special"] = False
        path.write_text(json.dumps(tokenizer))
        for signature in LISTED, FENCED:
            with self.subTest(signature):
                self.assert_calls_fit(signature, RECORD)

    def test_gemmas_notation_cannot_bound_a_length(self) -> None:
        unbounded = PROPERTIES | {"short": {"type": "string", "pattern": "^[a-z]{2}$"}}
        self.assert_calls_fit("<|tool_call>", RECORD | {"properties": unbounded})
        with self.assertRaisesRegex(openai.BadRequestError, "maxLength"):
            self.assert_calls_fit("<|tool_call>", RECORD)

    def test_a_schema_that_could_not_be_kept_is_refused(self) -> None:
        client = self.start_with()
        for schema, cause in REFUSED:
            with self.subTest(cause), self.assertRaisesRegex(openai.BadRequestError, cause):
                client.chat.completions.create(**SAMPLES, response_format=format_of(schema))
