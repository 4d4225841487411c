"""Prompts and settings as the library's structs, which keep alive all that they point to."""

import ctypes
import json
import operator
from collections.abc import Iterable, Mapping
from typing import Any

from . import _library as c
from ._types import Error, Settings

# ctypes would wrap a number that does not fit, and so hide it from the library's own checks.
_INT32, _INT64 = range(-(2**31), 2**31), range(-(2**63), 2**63)
_INTEGERS = {
    "max_new_tokens": range(2**63),
    "top_k": _INT64,
    "num_beams": _INT64,
    "seed": range(2**64),
}
_FLOATS = {"temperature", "top_p", "min_p", "repetition_penalty", "length_penalty"}
_EARLY_STOPPING = {False: 0, True: 1, "never": 2}


def integer(name: str, value: Any, allowed: range = _INT32) -> int:
    number = operator.index(value)
    if number not in allowed:
        raise Error(f"{name} is {number}, which is out of range")
    return number


def c_string(name: str, data: bytes) -> bytes:
    if b"\0" in data:
        raise Error(f"{name} holds a NUL character")
    return data


def _text(name: str, text: object) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"{name} must be a str, not {type(text).__name__}")
    return c_string(name, text.encode())


def _array(element: Any, values: list[Any]) -> tuple[Any, int]:
    return (element * len(values))(*values), len(values)


def _ids(name: str, values: Iterable[Any]) -> tuple[Any, int]:
    return _array(ctypes.c_int32, [integer(name, value) for value in values])


def _as_lists(value: Any) -> Any:
    """Lets JSON take ranges, and the arrays and numbers of NumPy and PyTorch."""
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else list(value)


def apply_settings(settings: c.Settings, changes: Settings) -> None:
    given: Mapping[str, Any] = changes
    more = {}
    for name, value in given.items():
        # False waives a checkpoint's option that llmc lacks. The library knows their names.
        if name not in Settings.__annotations__ and value is not False:
            raise TypeError(
                f"{name} is no setting; there are {', '.join(Settings.__annotations__)}"
            )
        if value is None or name == "ignore_eos":
            continue
        if name == "stop":
            texts = [_text(name, text) for text in ([value] if isinstance(value, str) else value)]
            settings.stop, settings.stop_count = _array(ctypes.c_char_p, texts)
        elif name == "eos_token_id":
            ids = value if isinstance(value, Iterable) else [value]
            settings.eos_tokens, settings.eos_token_count = _ids(name, ids)
        elif name == "early_stopping":
            if value not in _EARLY_STOPPING:
                raise Error(f'early_stopping is {value!r}; it must be True, False or "never"')
            settings.early_stopping = _EARLY_STOPPING[value]
        elif name == "logit_bias":
            more[name] = {str(token): bias for token, bias in value.items()}
        elif name in _INTEGERS:
            setattr(settings, name, integer(name, value, _INTEGERS[name]))
        elif name in _FLOATS:
            setattr(settings, name, value)
        else:
            more[name] = value
    settings.more = json.dumps(more, default=_as_lists).encode()
    if changes.get("ignore_eos"):
        settings.eos_token_count = 0


def _plain(value: object) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"a conversation holds what JSON can, not {type(value).__name__}")
    return dict(value)


def _json(conversation: Mapping[str, Any]) -> bytes:
    return json.dumps(conversation, ensure_ascii=False, default=_plain).encode()


def request_of(prompt: Any, completion: str | None = None) -> c.Request:
    request = c.Request()
    if completion is not None:
        request.completion = _text("the completion", completion)
    if isinstance(prompt, str | bytes):
        request.text = _text("the prompt", prompt)
        return request
    if isinstance(prompt, Mapping):
        request.conversation = _json(prompt)
        return request
    items = list(prompt)
    if any(isinstance(item, str) for item in items):
        raise TypeError("a prompt is text, ids or messages; for a list of prompts use a batch call")
    if items and isinstance(items[0], Mapping):
        request.conversation = _json({"messages": items})
    else:
        request.tokens, request.token_count = _ids("a token id", items)
    return request
