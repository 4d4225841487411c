"""`llmc chat`, from a pipe and at a terminal."""

import json
import os
import pty
import select
import signal
import termios
import tty

from harness import BIN

from serving.server import END, ServerTest, wait_until


class Terminal:
    def __init__(self, words: list, environment: dict) -> None:
        self.child, self.descriptor = pty.fork()
        if self.child == 0:
            os.execve(words[0], [str(word) for word in words], environment | {"TERM": "xterm"})

    def type(self, keys: str, until: str) -> str:
        os.write(self.descriptor, keys.encode())
        seen = b""
        while until.encode() not in seen:
            assert select.select([self.descriptor], [], [], 60)[0], seen
            try:
                seen += os.read(self.descriptor, 1 << 16)
            except OSError as error:
                raise AssertionError(f"it ended after {seen[-999:]!r}") from error
        # The prompt comes just before the editor takes over the keys.
        if until.endswith(">>> "):
            wait_until(lambda: not termios.tcgetattr(self.descriptor)[tty.LFLAG] & termios.ICANON)
        return seen.decode(errors="replace")


class Chat(ServerTest):
    def reply(self, artifact, *contents: str) -> str:
        roles = ["user", "assistant"] * len(contents)
        turns = [
            {"role": role, "content": text} for role, text in zip(roles, contents, strict=False)
        ]
        path = self.requests([{"messages": turns, "max_new_tokens": 6}])
        return self.lines("run", artifact, "--input", path)[0]["message"]["content"]

    def test_each_answer_sees_the_turns_before_it(self) -> None:
        artifact = self.compile(self.chat_model())
        first = self.reply(artifact, "hi\nyou")
        wanted = [
            first,
            self.reply(artifact, "hi\nyou", first, "more"),
            self.reply(artifact, "more"),
        ]
        done = self.attempt(
            "chat",
            artifact,
            "--max-new-tokens",
            6,
            stdin="hi\\\nyou\nmore\n/clear\nmore\n/exit\nnever\n",
        )
        self.assertEqual(
            (done.returncode, done.stdout), (0, "".join(text + "\n" for text in wanted))
        )
        self.assertIn("cut off at 6 tokens", done.stderr)

    def test_a_long_conversation_forgets_its_start(self) -> None:
        done = self.attempt(
            "chat",
            self.chat_model(),
            "--max-seq-len",
            72,
            "--max-new-tokens",
            4,
            stdin="twenty letters, or so\n" * 4,
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("no longer sees the earliest", done.stderr)

    def test_a_model_without_a_template_says_so_at_once(self) -> None:
        folder = self.chat_model()
        (folder / "chat_template.jinja").unlink()
        self.assert_refused(["no chat template", "--chat-template"], "chat", folder)

    def test_editing_history_and_ctrl_c(self) -> None:
        folder = self.chat_model(positions=1 << 16)
        (folder / "generation_config.json").write_text(json.dumps({"suppress_tokens": [END]}))
        artifact = self.compile(folder, "--max-seq-len", 1 << 16, "--bucket-size", 0)
        start = self.reply(artifact, "hello")[:4]
        self.assertEqual(len(start), 4)
        terminal = Terminal([BIN / "llmc-run", "chat", artifact], self.environment)
        self.addCleanup(os.close, terminal.descriptor)
        self.addCleanup(os.kill, terminal.child, signal.SIGKILL)
        terminal.type("", ">>> ")
        terminal.type("ello\x01h\r", start)  # Ctrl-A goes to the start of the line.
        terminal.type("\x03", "\n>>> ")
        terminal.type("dropped", "dropped")
        terminal.type("\x03", "\n>>> ")
        terminal.type("/clear\r", "\n>>> ")
        terminal.type("\x1b[A\x1b[A\r", start)
        terminal.type("\x03", "\n>>> ")
        terminal.type("/clear\r", "\n>>> ")
        terminal.type("a\r\tb\r\rc\r", self.reply(artifact, "a\n\tb\n\nc")[:4])
        terminal.type("\x03", "\n>>> ")
        os.write(terminal.descriptor, b"\x04")
        self.assertEqual(os.waitid(os.P_PID, terminal.child, os.WEXITED | os.WNOWAIT).si_status, 0)
