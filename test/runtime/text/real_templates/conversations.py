"""The conversations that compare.py gives to every template."""

from typing import Any

Json = dict[str, Any]

PLACE = {
    "type": "object",
    "description": "Where it's <measured>",
    "properties": {"lon": {"type": "number"}, "Lat": {"type": "number", "minimum": -90.0}},
    "required": ["lon"],
}
PROPERTIES = {
    "city": {"type": "string", "description": 'A town, such as "Zürich"'},
    "unit": {"type": "string", "enum": ["°C", "°F"], "description": "Unit", "default": "°C"},
    "days": {"type": "array", "items": {"type": "integer"}, "description": "Offsets"},
    "at": PLACE,
    "exact": {"type": "boolean", "description": "No\nguesses", "default": False},
}
ODD_PROPERTIES = {
    "items": {"type": "array", "items": PLACE},
    "note": {"type": ["string", "null"], "nullable": True, "title": "Note"},
    "either": {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None},
    "one": {"oneOf": [{"type": "string", "description": "Text"}, PLACE]},
    "any": {"type": "array"},
}


def tool(name: str, properties: Json) -> Json:
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    function = {"name": name, "description": f"Runs {name} & more.", "parameters": parameters}
    return {"type": "function", "function": function}


def turn(role: str, content: Any, **more: Any) -> Json:
    return {"role": role, "content": content, **more}


def call(arguments: Any, number: int = 1) -> Json:
    function = {"name": "weather", "arguments": arguments}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def result(content: Any, number: int = 1) -> Json:
    return turn("tool", content, name="weather", tool_call_id=f"call0000{number}")


def parts(*texts: str) -> list[Json]:
    return [{"type": "text", "text": text} for text in texts]


SIMPLE = [tool("weather", {"city": PROPERTIES["city"]})]
TOOLS = [tool("weather", PROPERTIES), tool("clock", {})]
ARGUMENTS = {
    "unit": "°C",
    "city": 'Zürich\'s "old"\u00a0<town>\n',
    "days": [1, 2],
    "at": {"lon": 8.5, "Lat": 1e-7},
    "exact": True,
    "note": None,
}
SYSTEM = turn("system", " Be brief & kind.\n")
ASK = turn("user", "Rain in Zürich? 你好 🙂")
ANSWER = turn("assistant", " No, it's <dry>.\n")
AGAIN = turn("user", '  And "tomorrow"?\r\n')
CALLING = turn("assistant", "", tool_calls=[call(ARGUMENTS)])
TWO_CALLS = turn("assistant", "Wait.", tool_calls=[call({"city": "Bern"}), call({}, 2)])
AS_TEXT = turn("assistant", "", tool_calls=[call('{"unit": "°C", "city": "Bern"}')])
THOUGHT = turn("assistant", "No.", reasoning_content="\nIt is June.\n")

CONVERSATIONS: dict[str, Json] = {
    "plain": {"messages": [ASK]},
    "system": {"messages": [SYSTEM, ASK]},
    "multi-turn": {"messages": [ASK, ANSWER, AGAIN]},
    "finished": {"messages": [SYSTEM, ASK, ANSWER, AGAIN, ANSWER]},
    "empty": {"messages": [turn("system", ""), turn("user", ""), turn("assistant", "")]},
    "parts": {"messages": [turn(r, parts("It's ", " b")) for r in ("system", "user", "assistant")]},
    "reasoning": {"messages": [ASK, THOUGHT, AGAIN, THOUGHT]},
    "think-tags": {"messages": [ASK, turn("assistant", "<think>\nHm.\n</think>\n\nNo.")] * 2},
    "thinking-off": {
        "messages": [ASK],
        "chat_template_kwargs": {"enable_thinking": False, "thinking": False},
    },
    "thinking-on": {
        "messages": [SYSTEM, ASK, THOUGHT, AGAIN],
        "chat_template_kwargs": {
            "enable_thinking": True,
            "thinking": True,
            "reasoning_effort": "high",
        },
    },
    "developer": {"messages": [turn("developer", "Be brief."), ASK, ANSWER, SYSTEM, AGAIN]},
    "tools": {"messages": [SYSTEM, ASK], "tools": TOOLS},
    "odd-schema": {"messages": [ASK], "tools": [tool("odd", ODD_PROPERTIES)]},
    "bare-tools": {"messages": [ASK], "tools": [entry["function"] for entry in TOOLS]},
    "no-tools": {"messages": [ASK], "tools": []},
    "call": {"messages": [ASK, CALLING, result('{"rain": false}'), ANSWER], "tools": TOOLS},
    "call-unlisted": {"messages": [ASK, CALLING, result({"rain": False, "mm": 0.0})]},
    "call-as-text": {"messages": [SYSTEM, ASK, AS_TEXT, result("dry")], "tools": SIMPLE},
    "two-calls": {
        "messages": [ASK, TWO_CALLS, result("12"), result("it's <wet>", 2), ANSWER, AGAIN],
        "tools": SIMPLE,
    },
    "two-rounds": {
        "messages": [SYSTEM, ASK, *[CALLING | {"reasoning_content": "Ask."}, result("[1]")] * 2],
        "tools": TOOLS,
    },
    "null-content": {
        "messages": [ASK, CALLING | {"content": None, "reasoning": "Ask."}],
        "tools": SIMPLE,
    },
    "result-in-parts": {"messages": [ASK, CALLING, result(parts("dry"))], "tools": SIMPLE},
}


def as_strings(conversation: Json) -> Json:
    """What llmc gives a template that cannot take content in parts, or a turn without content."""

    def text(content: Any) -> Any:
        if isinstance(content, list):
            return "\n".join(part["text"] for part in content)
        return "" if content is None else content

    messages = [entry | {"content": text(entry["content"])} for entry in conversation["messages"]]
    return conversation | {"messages": messages}
