"""Records how transformers renders the templates in templates/ and those of template_snippets.py.

Run it from anywhere, with transformers installed. It rewrites templates/answers.jsonl beside it.
"""

import json
from pathlib import Path
from typing import Any

from template_snippets import SNIPPETS
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

Json = dict[str, Any]


def turn(role: str, content: Any, **more: Any) -> Json:
    return {"role": role, "content": content, **more}


ARGUMENTS = {"city": 'Zürich "ZH"\n', "days": [1, 2.5, 1e30, 2**64 - 1], "exact": True, "no": None}
ARGUMENTS["also"] = {}
CALL = {"function": {"arguments": ARGUMENTS, "name": "weather"}, "id": 7}
CONVERSATIONS = [
    [turn("user", "Hello {{ not_a_tag }} 你好")],
    [
        turn("system", " Be kind.\u3000\n"),
        turn("user", "One\r\n"),
        turn("assistant", "<think>\nHmm.\n</think>\n\nTwo"),
        turn("user", "Three"),
    ],
    [
        turn("user", "Why?"),
        turn("assistant", "<think>\nHmm.\n</think>\n\nSo."),
        turn("user", "[x]"),
    ],
    [turn("user", "Rain?"), turn("assistant", None, tool_calls=[CALL]), turn("user", "Well?")],
    [turn("user", "Rain?"), turn("tool", {"rain": False}), turn("tool", "no")],
    [turn("assistant", "", tool_calls=[CALL, CALL])],
]


def main() -> None:
    folder = Path(__file__).parent / "templates"
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(models.BPE()), bos_token="<s>", eos_token="</s>"
    )

    def answer(source: str, messages: list[Json]) -> Json:
        try:
            text = tokenizer.apply_chat_template(
                messages, chat_template=source, add_generation_prompt=True, tokenize=False
            )
        except Exception as error:
            return {"messages": messages, "error": str(error)}
        return {"messages": messages, "text": text}

    cases = [
        {"file": path.name} | answer(path.read_text(encoding="utf-8"), messages)
        for path in sorted(folder.glob("*.jinja"))
        for messages in CONVERSATIONS
    ]
    cases += [{"source": source} | answer(source, [turn("user", "")]) for source in SNIPPETS]
    lines = "".join(json.dumps(case, ensure_ascii=False) + "\n" for case in cases)
    (folder / "answers.jsonl").write_text(lines, encoding="utf-8")


if __name__ == "__main__":
    main()
