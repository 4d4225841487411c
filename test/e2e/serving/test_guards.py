"""What the server refuses, and how it copes with clients that leave, stall or flood it."""

import contextlib
import json
import os
import resource
import signal

from serving.server import Server, ServerTest, request_bytes, wait_until

SHORT = {"prompt": [1, 2], "max_tokens": 2}
# It would take minutes.
ENDLESS = {"prompt": [1], "max_tokens": 60_000, "ignore_eos": True}
CHAT = "/v1/chat/completions"


def read_all(client) -> bytes:
    with client:
        return b"".join(iter(lambda: client.recv(1 << 16), b""))


class Guards(ServerTest):
    def start(self, *flags, batch: int = 2, code: int = 0) -> Server:
        limits = ("--max-seq-len", 1 << 16, "--bucket-size", 0, "--max-batch", batch)
        self.artifact = self.compile(self.chat_model(positions=1 << 16), *limits)
        return self.serve(self.artifact, "--threads", 1, *flags, code=code)

    def assert_error(self, reply: tuple, status: int, cause: str) -> None:
        self.assertEqual(reply[0], status, reply)
        self.assertEqual(set(reply[1]["error"]), {"message", "type", "param", "code"})
        self.assertIn(cause, reply[1]["error"]["message"])

    def test_foreign_hosts_and_origins(self) -> None:
        server = self.start("--allow-host", "box.test", "--allow-origin", "http://app.test")
        for host in ("localhost:1", "[::1]:1", "127.0.0.2", "BOX.test"):
            self.assertEqual(server.ask("/health", Host=host)[0], 200)
        for host in ("other.test", "localhost.other.test", "127.0.0.1.other.test", "192.0.2.1", ""):
            self.assert_error(server.ask("/v1/completions", SHORT, Host=host), 403, "Host")
        for origin in ("http://app.test", server.url.removesuffix("/v1")):
            self.assertEqual(server.ask("/v1/completions", SHORT, Origin=origin)[0], 200)
        for origin in ("null", "http://other.test", "http://localhost:3000"):
            self.assert_error(server.ask("/v1/completions", SHORT, Origin=origin), 403, "Origin")

    def test_a_key_guards_all_but_health(self) -> None:
        (self.scratch / "key").write_bytes(b"\xef\xbb\xbfsesame\r\n")
        server = self.start("--api-key-file", self.scratch / "key")
        self.assertEqual(server.ask("/health")[0], 200)
        for path in ("/metrics", "/v1/models", "/tokenize", "/absent"):
            for given in ("", "Bearer ", "Bearer sesam", "Bearer sesamesesame", "sesame"):
                self.assert_error(server.ask(path, Authorization=given), 401, "key")
        self.assertEqual(server.ask("/v1/models", Authorization="bearer sesame")[0], 200)

        serve = ("serve", self.artifact)
        self.assert_refused(["0.0.0.0", "needs a key"], *serve, "--host", "0.0.0.0", "--port", 0)
        self.assert_refused(["cannot listen", str(server.port)], *serve, "--port", server.port)
        (self.scratch / "key").write_text("\n")
        self.assert_refused(["one key"], *serve, "--api-key-file", "key")

    def test_bad_requests_and_limits(self) -> None:
        server = self.start()
        for body, cause in (
            (b"{", "invalid JSON"),
            (b"[" * 100, "64"),
            (b'{"prompt": "\xff"}', "JSON"),
            ({}, "prompt"),
            ({"prompt": [101]}, "vocabulary"),
            ({"prompt": [1] * (1 << 16)}, "maximum context length"),
            (SHORT | {"n": 257}, "256"),
            (SHORT | {"max_tokens": 0}, "at least 1"),
            (SHORT | {"stop": list("abcdefghijklmnopq")}, "16"),
            (SHORT | {"stop": "x" * 2000}, "1024"),
            (SHORT | {"cache_salt": "x" * 300}, "cache_salt"),
            ({"prompt": [1] * 9000, "echo": True, "logprobs": 20, "n": 99}, "log-probabilities"),
            (SHORT | {"logprobs": 21}, "20"),
            (SHORT | {"logit_bias": {"101": 1}}, "logit_bias"),
            (SHORT | {"suffix": "x"}, "suffix"),
            (SHORT | {"chat_template": "x"}, "--chat-template"),
            (SHORT | {"response_format": {"type": "regex", "regex": "("}}, "response_format"),
        ):
            with self.subTest(cause):
                self.assert_error(server.ask("/v1/completions", body), 400, cause)
        turn = {"role": "user", "content": "a"}
        self.assert_error(server.ask(CHAT, {"messages": [turn | {"role": "x"}]}), 400, "role")
        kwargs = {"chat_template_kwargs": {"chat_template": "x"}}
        self.assert_error(server.ask(CHAT, {"messages": [turn]} | kwargs), 400, "chat_template")
        self.assert_error(server.ask(CHAT, b" " * (9 << 20)), 413, "limit")
        self.assert_error(server.ask("/health", Padding="x" * 20_000), 431, "limit")
        self.assert_error(server.ask(CHAT), 405, "POST")
        self.assert_error(server.ask("/absent"), 404, "route")
        client = server.connect()
        client.sendall(b"\x16\x03\x01 not http\r\n\r\n")
        self.assertTrue(read_all(client).startswith(b"HTTP/1.1 400"))
        self.assertEqual(server.ask("/v1/completions", SHORT | {"unknown": 1})[0], 200)

    def test_requests_may_be_chunked_and_pipelined(self) -> None:
        body = json.dumps(SHORT).encode()
        head = b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n"
        client = self.start().connect()
        client.sendall(
            head + b"\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(body), body) + request_bytes(body)
        )
        self.assertEqual(read_all(client).count(b"HTTP/1.1 200"), 2)

    def test_a_client_that_leaves_frees_its_place_and_a_full_queue_refuses(self) -> None:
        server = self.start("--max-queue", 2, batch=1)
        for streams in (False, True):
            clients = [server.connect(ENDLESS | {"stream": streams}) for _ in range(2)]
            wait_until(
                lambda: (
                    server.metric("num_requests_waiting")
                    == server.metric("num_requests_running")
                    == 1
                )
            )
            self.assert_error(server.ask("/v1/completions", SHORT), 503, "--max-queue")
            clients[0].sendall(b"\r\n")  # Input that is unread must not hide its leaving.
            for client in clients:
                client.close()
            wait_until(lambda: server.ask("/v1/completions", SHORT)[0] == 200)
            wait_until(lambda: server.metric("num_requests_running") == 0)
        self.assertEqual(server.metric('request_success_total{finished_reason="cancelled"}'), 4)

    def test_slow_and_silent_clients_hold_up_nobody(self) -> None:
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 4096), most))
        server = self.start()
        with contextlib.ExitStack() as clients:
            clients.enter_context(server.connect(ENDLESS | {"stream": True, "logprobs": 20}))
            wait_until(lambda: server.metric("generation_tokens_total") > 5000)
            for index in range(1100):
                clients.enter_context(server.connect()).sendall(request_bytes(b"{}")[: index % 90])
            self.assertEqual(server.ask("/v1/completions", SHORT)[0], 200)

    def test_sigterm_lets_running_requests_finish(self) -> None:
        server = self.start()
        idle, client = server.connect(), server.connect(ENDLESS | {"max_tokens": 6000})
        late, sent = server.connect(), request_bytes(json.dumps(SHORT).encode())
        late.sendall(sent[:-1])
        wait_until(lambda: server.metric("generation_tokens_total") > 100)
        server.process.send_signal(signal.SIGTERM)
        self.assertEqual(read_all(idle), b"")
        server.process.send_signal(signal.SIGTERM)  # A scheduler's reaches a rank by two roads.
        late.sendall(sent[-1:])
        self.assertIn(b"200 OK", read_all(late))
        self.assertIn(b'"completion_tokens":6000', read_all(client))
        self.assertEqual(server.process.wait(60), 0)

    def test_a_second_signal_does_not_wait(self) -> None:
        server = self.start()
        idle, client = server.connect(), server.connect(ENDLESS)
        wait_until(lambda: server.metric("num_requests_running"))
        server.process.send_signal(signal.SIGINT)
        read_all(idle)
        server.process.send_signal(signal.SIGINT)
        self.assertEqual(read_all(client), b"")
        self.assertEqual(server.process.wait(60), 0)

    def test_a_failed_device_ends_the_server(self) -> None:
        """The CPU fails when the file of its offloaded weights is cut short."""
        artifact = self.compile(self.chat_model(), "--placement", "cpu")
        server = self.serve(artifact, code=1)
        files = f"/proc/{server.process.pid}/fd"
        [store] = [
            name
            for name in os.listdir(files)
            if "(deleted)" in os.readlink(f"{files}/{name}")
            and "memfd" not in os.readlink(f"{files}/{name}")
        ]
        os.truncate(f"{files}/{store}", 0)
        self.assertEqual(server.ask("/v1/completions", SHORT)[0], 500)
        self.assertRegex(server.process.communicate(timeout=60)[1], "^error: ")
