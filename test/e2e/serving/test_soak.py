"""Many clients at once, some of them rude, on a small cache. The sanitizers run it too."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from serving.server import ServerTest, request_bytes, wait_until

CLIENTS, REQUESTS, KINDS = 64, 10_000, 120
BAD_BODIES = [b"", b"{", b"[]", b'{"prompt": [999]}', b'{"prompt": "a", "n": -1}', b"\xff" * 300]
MODES = [
    {},
    {"temperature": 1.0},
    {"temperature": 0.8, "top_p": 0.9, "frequency_penalty": 0.5},
    {"logprobs": 2, "repetition_penalty": 1.3},
    {"temperature": 1.0, "response_format": {"type": "regex", "regex": "[a-f]{3}-[0-9]+"}},
]


def draw_kinds() -> list[dict]:
    dice = random.Random(1)
    starts = [[dice.randrange(95) for _ in range(40)] for _ in range(6)]
    return [
        {
            "prompt": dice.choice(starts)[: dice.randrange(41)] + [dice.randrange(95)],
            "max_tokens": dice.randrange(1, 30),
            "seed": kind,
            "return_token_ids": True,
            **dice.choice(MODES),
        }
        for kind in range(KINDS)
    ]


class Soak(ServerTest):
    def test_every_finished_request_gets_its_solo_answer_in_flat_memory(self) -> None:
        artifact = self.compile(self.chat_model(), "--max-batch", 16)
        server = self.serve(artifact, "--cache-tokens", 128, "--threads", 1)
        kinds = draw_kinds()
        solo = [
            server.ask("/v1/completions", kind | {"reuse_prefix": False})[1]["choices"][0][
                "token_ids"
            ]
            for kind in kinds
        ]

        def visit(seed: int) -> None:
            dice = random.Random(seed)
            kind, manner = dice.randrange(KINDS), dice.random()
            body = json.dumps(kinds[kind] | {"stream": dice.random() < 0.5}).encode()
            sent = request_bytes(dice.choice(BAD_BODIES) if manner < 0.05 else body)
            with server.connect() as client:
                client.sendall(sent[: dice.randrange(len(sent))] if manner > 0.95 else sent)
                if 0.85 < manner <= 0.9:
                    client.recv(1)
                if manner > 0.85:
                    return
                reply = b"".join(iter(lambda: client.recv(1 << 16), b""))
            self.assertEqual(reply[9:12], b"400" if manner < 0.05 else b"200", reply)
            pieces = re.findall(rb'"token_ids":(\[.*?\])', reply)
            if manner >= 0.05:
                self.assertEqual(
                    [token for piece in pieces for token in json.loads(piece)], solo[kind]
                )

        def resident_bytes() -> int:
            return 4096 * int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[1])

        with ThreadPoolExecutor(CLIENTS) as pool:
            list(pool.map(visit, range(REQUESTS // 2)))
            halfway = resident_bytes()
            list(pool.map(visit, range(REQUESTS // 2, REQUESTS)))
        self.assertLess(resident_bytes(), 1.1 * halfway)
        wait_until(
            lambda: (
                server.metric("kv_cache_usage_perc") == server.metric("num_requests_waiting") == 0
            )
        )
        for name in (
            "num_preemptions_total",
            "prompt_tokens_cached_total",
            'request_success_total{finished_reason="cancelled"}',
        ):
            self.assertGreater(server.metric(name), 0, name)
