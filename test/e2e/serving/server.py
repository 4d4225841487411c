"""Starts a real server on a free port of loopback, on a tiny model that can chat."""

import http.client
import json
import os
import re
import signal
import socket
import string
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import BIN, Fixture, Json, LlmcTest, Word

LLAMA = Fixture("llama")
START, END, CALL = 96, 97, 98
TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool.function.name }};{% endfor %}"
    "{% for turn in messages %}<|im_start|>{{ turn.role[0] }}\n{{ turn.content or '' }}"
    "{% for call in turn.tool_calls or [] %}"
    "<tool_call>{{ call.function.arguments | tojson }}</tool_call>{% endfor %}"
    "<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>a\n{% if thinks %}<think>{% endif %}{% endif %}"
)


def teach_to_chat(folder: Path, template: str = TEMPLATE) -> None:
    """Gives a copy of a fixture a token for most characters of ASCII, and a chat's marks."""
    punctuation = string.punctuation.replace("`", "ĉ")  # A tab, which no JSON string may hold.
    pieces = [*string.digits, *string.ascii_letters, *punctuation, "Ġ", "Ċ"]
    marks = ["<|im_start|>", "<|im_end|>", "<tool_call>", "</tool_call>", "<think>"]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = {
        "added_tokens": [
            {"id": START + index, "content": mark, "special": index < 3, **flags}
            for index, mark in enumerate(marks)
        ],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "chat_template.jinja").write_text(template)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": END}))


def wait_until(condition: Callable[[], object], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never came to hold"
        time.sleep(0.01)


class Server:
    def __init__(self, words: list[Word], environment: dict[str, str]) -> None:
        self.process = subprocess.Popen(
            [*map(str, words), "--port", "0"], env=environment, stderr=subprocess.PIPE, text=True
        )
        said = ""
        while not (found := re.search(r"at http://.*:(\d+)/v1", said)):
            line = self.process.stderr.readline()
            assert line, said
            said += line
        self.port = int(found[1])
        self.url = f"http://127.0.0.1:{self.port}/v1"

    def ask(self, path: str, body: Any = None, **headers: str) -> tuple[int, Any]:
        """A body that is not bytes is sent as JSON. Without one, it is a GET."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=600)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        connection.request("GET" if body is None else "POST", path, data, headers)
        reply = connection.getresponse()
        text = reply.read().decode()
        connection.close()
        return reply.status, json.loads(text) if "json" in reply.getheader("Content-Type") else text

    def metric(self, name: str) -> float:
        found = re.search(rf"^llmc_{re.escape(name)} (.*)$", self.ask("/metrics")[1], re.MULTILINE)
        return float(found[1]) if found else 0

    def connect(self, body: Json | None = None) -> socket.socket:
        """With a body, it asks for that completion, and reads nothing."""
        client = socket.create_connection(("127.0.0.1", self.port), timeout=600)
        if body:
            client.sendall(request_bytes(json.dumps(body).encode()))
        return client

    def stop(self) -> tuple[int, str]:
        """Its exit code, and all else that it has said."""
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGTERM)
        said = "" if self.process.stderr.closed else self.process.communicate(timeout=600)[1]
        return self.process.returncode, said


def request_bytes(body: bytes) -> bytes:
    head = f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
    return head.encode() + b"Connection: close\r\n\r\n" + body


class ServerTest(LlmcTest):
    def chat_model(self, template: str = TEMPLATE, positions: int = 4096) -> Path:
        folder = self.copy(LLAMA)
        teach_to_chat(folder, template)
        self.edit_json(folder / "config.json", max_position_embeddings=positions)
        return folder

    def serve(self, model: Word, *flags: Word, program: str = "llmc-run", code: int = 0) -> Server:
        """At the end it must stop in good order, having logged nothing."""
        # A build with sanitizers has only llmc-run.
        runner = os.environ.get("LLMC_RUN") if program == "llmc-run" else None
        server = Server([runner or BIN / program, "serve", model, *flags], self.environment)
        self.addCleanup(server.process.kill)
        self.addCleanup(lambda: self.assertEqual(server.stop(), (code, "")))
        return server
