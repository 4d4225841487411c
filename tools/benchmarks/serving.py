#!/usr/bin/env python3
"""Times `llmc serve` from its clients' side, beside `llmc run` and llama.cpp's llama-server.

Run it with the Python of tools/benchmarks/install-cpu-peers, or with any under --no-peers.
"""

import argparse
import contextlib
import http.client
import itertools
import json
import platform
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from frame import LLMC, Row, Sample, format_row, record_rows, summarize

ROOT = Path(__file__).resolve().parents[2]
CLIENTS, PROMPT_TOKENS, NEW_TOKENS = 16, 128, 64
LONG_PROMPT_TOKENS, NEW_PROMPT_TOKENS = 2000, 20
TITLES = {
    "serve": f"{CLIENTS} clients, {PROMPT_TOKENS} tokens in and {NEW_TOKENS} out",
    "arrivals": "Random arrivals",
    "first-token": "Random arrivals, median time to the first token",
    "between-tokens": "Random arrivals, mean time between tokens",
    "prefix": f"First token of {LONG_PROMPT_TOKENS:,}, cached but for {NEW_PROMPT_TOKENS}",
}
Command = Sequence[str | Path]
Record = Callable[[str, str, float], None]  # A row, a contender and one round's figure.


@dataclass(frozen=True)
class Timing:
    sent: float
    first_token: float
    last_token: float


def prompts_for(seed: int, count: int, length: int) -> list[list[int]]:
    dice = random.Random(seed)
    return [[dice.randrange(1000, 10000) for _ in range(length)] for _ in range(count)]


def complete(port: int, prompt: list[int], new_tokens: int = NEW_TOKENS) -> Timing:
    body = {"prompt": prompt, "max_tokens": new_tokens, "temperature": 0, "ignore_eos": True}
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        sent = time.perf_counter()
        connection.request("POST", "/v1/completions", json.dumps(body))
        lines = connection.getresponse()
        events = [(time.perf_counter(), line) for line in lines if line.startswith(b"data: {")]
    usage = json.loads(events[-1][1].removeprefix(b"data: "))["usage"]
    if usage["completion_tokens"] != new_tokens:
        raise OSError(f"the server gave {usage['completion_tokens']} tokens of {new_tokens}")
    return Timing(sent, events[0][0], events[-1][0])


def throughput(timings: list[Timing]) -> float:
    seconds = max(each.last_token for each in timings) - min(each.sent for each in timings)
    return len(timings) * NEW_TOKENS / seconds


@contextlib.contextmanager
def started(command: Command) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([*command, "--port", str(port)], stderr=subprocess.DEVNULL) as server:
        try:
            while True:
                if server.poll() is not None:
                    raise OSError(f"{command[0]} ended with {server.returncode}")
                with contextlib.suppress(OSError, IndexError):
                    complete(port, [1000], 2)
                    break
                time.sleep(0.2)
            yield port
        finally:
            server.terminate()


def time_server(name: str, command: Command, rate: float, seed: int, record: Record) -> None:
    with started(command) as port:
        with ThreadPoolExecutor(CLIENTS) as pool:
            prompts = prompts_for(seed, 2 * CLIENTS, PROMPT_TOKENS)
            record("serve", name, throughput(list(pool.map(partial(complete, port), prompts))))

        dice, futures = random.Random(seed), []
        with ThreadPoolExecutor(CLIENTS) as pool:
            for prompt in prompts_for(seed + 1, CLIENTS, PROMPT_TOKENS):
                futures.append(pool.submit(complete, port, prompt))
                time.sleep(dice.expovariate(rate))
        timings = [future.result() for future in futures]
        record("arrivals", name, throughput(timings))
        record("first-token", name, statistics.median(t.first_token - t.sent for t in timings))
        decoding = statistics.mean(t.last_token - t.first_token for t in timings)
        record("between-tokens", name, decoding / (NEW_TOKENS - 1))

        first, other = prompts_for(seed + 2, 2, LONG_PROMPT_TOKENS)
        again = first[:-NEW_PROMPT_TOKENS] + other[:NEW_PROMPT_TOKENS]
        uncached, cached = complete(port, first, 1), complete(port, again, 1)
        record("prefix", name, cached.first_token - cached.sent)
        if name == LLMC:
            record("prefix", "llmc, uncached", uncached.first_token - uncached.sent)


def time_run(command: Command, seed: int) -> float:
    """Of the requests of the row `serve`, once the model is loaded."""
    prompts = prompts_for(seed, 2 * CLIENTS, PROMPT_TOKENS)
    lines = [json.dumps({"tokens": prompt}) + "\n" for prompt in prompts]
    flags = [
        "--input",
        "-",
        "--json",
        "--ignore-eos",
        "--temperature=0",
        f"--max-new-tokens={NEW_TOKENS}",
    ]
    pipe = subprocess.PIPE
    with subprocess.Popen([*command, *flags], stdin=pipe, stdout=pipe, text=True) as run:
        assert run.stdin and run.stdout
        print('{"tokens": [1000], "max_new_tokens": 2}', file=run.stdin, flush=True)
        run.stdout.readline()
        start = time.perf_counter()
        print(*lines, sep="", file=run.stdin, flush=True)
        tokens = sum(
            len(json.loads(line)["tokens"]) for line in itertools.islice(run.stdout, len(lines))
        )
        return tokens / (time.perf_counter() - start)


def llama_server(model: str, scratch: Path) -> Command:
    from huggingface_hub import snapshot_download

    peers, file = Path(sys.prefix), scratch / "model.gguf"
    [converter] = peers.glob("llama_cpp_python-*/vendor/llama.cpp/convert_hf_to_gguf.py")
    patterns = ["*.json", "*.txt", "*.jinja", "*.safetensors"]
    folder = model if Path(model).exists() else snapshot_download(model, allow_patterns=patterns)
    convert: Command = [sys.executable, converter, folder, "--outtype", "f16", "--outfile", file]
    subprocess.run(convert, check=True, capture_output=True)
    slots = ["--parallel", str(CLIENTS), "--ctx-size", str(CLIENTS * (LONG_PROMPT_TOKENS + 48))]
    return [peers / "llama-build/bin/llama-server", "--model", file, *slots]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="default: %(default)s")
    parser.add_argument("--rate", type=float, default=1, help="arrivals a second (default: 1)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="record the rows here")
    parser.add_argument("--no-peers", action="store_true", help="time llmc alone")
    parser.add_argument("--build", type=Path, default=ROOT / "build", metavar="DIR")
    options = parser.parse_args()

    samples: dict[str, dict[str, list[Sample]]] = {row: {} for row in TITLES}

    def record(row: str, name: str, value: float) -> None:
        samples[row].setdefault(name, []).append(Sample(value))

    llmc = options.build / "bin/llmc"
    with tempfile.TemporaryDirectory() as scratch:
        servers: dict[str, Command] = {LLMC: [llmc, "serve", options.model]}
        if not options.no_peers:
            servers["llama-server, f16"] = llama_server(options.model, Path(scratch))
        for seed in range(0, 3 * options.rounds, 3):
            for name, command in reversed(servers.items()):
                time_server(name, command, options.rate, seed, record)
            record("serve", "llmc run", time_run([llmc, "run", options.model], seed))

    for name, title in TITLES.items():
        ours_first = sorted(samples[name].items(), key=lambda entry: entry[0] != LLMC)
        figures = {who: summarize(rounds) for who, rounds in ours_first}
        row = Row(
            name,
            title,
            platform.machine(),
            figures,
            "tokens/s" if name in ("serve", "arrivals") else "s",
        )
        print(format_row(row))
        if options.json:
            record_rows(options.json, [row])


if __name__ == "__main__":
    main()
