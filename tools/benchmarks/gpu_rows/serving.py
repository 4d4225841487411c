"""Decode, prefill, mixed traffic, and the time from starting a process to its first token."""

import json
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from frame import LLMC, Limit, Row, Sample
from processes import PEERS, Peer, read_report, time_process
from shapes import write_llama_checkpoint

from gpu_rows import models
from gpu_rows.models import Model
from gpu_rows.workload import Artifact, Bench, Workload

PEER = "pytorch_gpu_serving.py"


@dataclass
class Decode(Workload):
    name: str
    model: Model
    batch: int = 1
    context: int = 256  # llmc's mean over the steps, and the size of the peer's cache.
    quantize: str | None = None
    steps: int = 64

    def artifact(self) -> Artifact:
        if self.quantize:
            return self.model.artifact(f"-{self.quantize}", f"--quantize {self.quantize}")
        return self.model.artifact()

    def shrunk(self) -> "Decode":
        batch = min(self.batch, 2)
        return replace(self, model=self.model.shrunk(), batch=batch, context=16, steps=4)

    def peer(self) -> tuple[str, dict[str, Any]] | None:
        if self.quantize:  # Its yardstick is llmc's own 16-bit row.
            return None
        sizes = {"batch": self.batch, "tokens": 1, "context": self.context, "steps": self.steps}
        return PEER, asdict(self.model) | sizes

    def measure(self, bench: Bench, peer: Peer | None) -> Iterator[Row]:
        # Requests that are prefilled first start to decode while the rest wait.
        steps = self.steps + self.batch
        words = (
            *("--batch", self.batch, "--temperature", 0),
            *("--prompt-len", self.context - steps // 2, "--new-tokens", steps),
            *("--cache-tokens", max(8192, self.batch * (self.context + steps))),
        )
        weights = f" in {self.quantize}" if self.quantize else ""
        title = f"{self.model.title}{weights}, decode at batch {self.batch}"
        title += f", context {self.context:,}"
        for figures, reports in bench.race(words, "decode_tokens_per_s", peer):
            rate = bench.fastest_read(reports)
            share = median(report["decode_bandwidth"] for report in reports) / rate
            yield Row(self.name, title, bench.hardware, figures, limit=Limit("read", rate, share))


@dataclass
class Prefill(Workload):
    name: str
    model: Model
    tokens: int = 2048
    prompts: int = 8  # A step each, so that the card's clock settles as it does for the peer.
    compares_hopper = True

    def artifact(self) -> Artifact:
        return self.model.artifact()

    def shrunk(self) -> "Prefill":
        return replace(self, model=self.model.shrunk(), tokens=16, prompts=2)

    def peer(self) -> tuple[str, dict[str, Any]]:
        sizes = {"batch": 1, "tokens": self.tokens, "context": self.tokens, "steps": self.prompts}
        return PEER, asdict(self.model) | sizes

    def measure(self, bench: Bench, peer: Peer | None) -> Iterator[Row]:
        words = (
            *("--batch", self.prompts, "--temperature", 0),
            *("--prompt-len", self.tokens, "--new-tokens", 1),
            *("--cache-tokens", self.prompts * 2 * self.tokens),
        )
        title = f"{self.model.title}, prefill of {self.tokens:,}"
        for figures, reports in bench.race(words, "prefill_tokens_per_s", peer):
            share = median(report["prefill_flops_per_s"] for report in reports) / bench.matrix_rate
            limit = Limit("matrix", bench.matrix_rate, share)
            yield Row(self.name, title, bench.hardware, figures, limit=limit)


@dataclass
class Mixed(Workload):
    """Prompts of all lengths, and a request joins whenever one ends.

    PyTorch has no such loop, so the yardstick is the floor: the prompts at the matrix rate, and
    then decoding at the read bandwidth.
    """

    name: str
    model: Model
    batch: int = 64
    requests: int = 256
    shortest: int = 64
    longest: int = 32256
    new_tokens: int = 512
    compares_hopper = True
    usual_rounds = 1  # One takes over a minute.
    patience = 200

    def artifact(self) -> Artifact:
        length = self.longest + self.new_tokens
        return self.model.artifact(f"-{length}", f"--max-seq-len {length}")

    def shrunk(self) -> "Mixed":
        model = self.model.shrunk()
        return Mixed(self.name, model, batch=2, requests=4, shortest=2, longest=40, new_tokens=8)

    def measure(self, bench: Bench, peer: Peer | None) -> Iterator[Row]:
        words = (
            *("--batch", self.batch, "--requests", self.requests, "--temperature", 0),
            *("--shortest-prompt", self.shortest, "--prompt-len", self.longest),
            *("--new-tokens", self.new_tokens),
        )
        title = f"{self.model.title}, {self.requests} requests at batch {self.batch}"
        title += f", prompts of {self.shortest} to {self.longest:,}"
        for figures, reports in bench.race(words, "tokens_per_s", peer):
            read_rate = bench.fastest_read(reports)
            share = median(
                (each["prompt_flops"] / bench.matrix_rate + each["decode_bytes"] / read_rate)
                / each["seconds"]
                for each in reports
            )
            limit = Limit("floor", figures[LLMC].value / share, share)
            yield Row(self.name, title, bench.hardware, figures, limit=limit)


@dataclass
class FewTokens(Workload):
    """The time of a step that checks drafts, beside that of a plain one, at a long context."""

    name: str
    model: Model
    length: int = 32768
    widths: tuple[int, ...] = (2, 4, 8, 16)
    steps: int = 64
    usual_rounds = 1

    def artifact(self) -> Artifact:
        return self.model.artifact(f"-{self.length}", f"--max-seq-len {self.length}")

    def shrunk(self) -> "FewTokens":
        return FewTokens(self.name, self.model.shrunk(), length=48, widths=(2,), steps=16)

    def time_step(self, bench: Bench, width: int) -> Sample:
        words: list[object] = ["--prompt-len", self.length - self.steps * max(self.widths)]
        words += ["--new-tokens", self.steps * width, "--temperature", 0]
        words += ["--cache-tokens", 2 * self.length]
        if width > 1:  # The penalty makes the answer repeat one token, so there are always drafts.
            words += ["--speculate", "ngram", "--draft-tokens", width - 1, "--frequency-penalty=-2"]
        command = [bench.llmc_run, "bench", bench.artifacts[LLMC], *words, "--json"]
        report = read_report(list(map(str, command)), bench.patience)
        if width > 1 and report["accepted_tokens"] < self.steps * (width - 1) / 2:
            raise ValueError(f"only {report['accepted_tokens']} drafts were accepted")
        return Sample(report["decode_step_ms"] / 1000)

    def measure(self, bench: Bench, peer: Peer | None) -> Iterator[Row]:
        title = f"{self.model.title}, a step of 1 to {max(self.widths)} tokens"
        title += f", context up to {self.length:,}"
        names = {LLMC: 1} | {f"{LLMC}, {width} tokens a step": width for width in self.widths}
        contenders = {name: partial(self.time_step, bench, width) for name, width in names.items()}
        for figures in bench.take_turns(contenders):
            yield Row(self.name, title, bench.hardware, figures, unit="s")


@dataclass
class FirstToken(Workload):
    """The peer runs eagerly here, which starts sooner than compiling."""

    name: str
    model: Model
    tokens: int = 128

    def artifact(self) -> Artifact:
        return self.model.artifact()

    def shrunk(self) -> "FirstToken":
        return replace(self, model=self.model.shrunk(), tokens=8)

    def measure(self, bench: Bench, peer: Peer | None) -> Iterator[Row]:
        title = f"{self.model.title}, start to first token"
        request = json.dumps({"tokens": list(range(self.tokens))}) + "\n"
        with tempfile.TemporaryDirectory() as folder:
            write_llama_checkpoint(self.model, Path(folder))
            flags = ("--weights", folder, "--input", "-", "--max-new-tokens", "1", "--json")
            commands: dict[str, list[str | Path]] = {
                name: [bench.llmc_run, "run", artifact, *flags]
                for name, artifact in bench.artifacts.items()
            }
            if bench.with_peers:
                script = PEERS / "first_token.py"
                commands["transformers, eager"] = [sys.executable, script, folder, bench.device]
            contenders = {
                name: partial(time_process, command, request, bench.patience)
                for name, command in commands.items()
            }
            for figures in bench.take_turns(contenders):
                yield Row(self.name, title, bench.hardware, figures, unit="s")


SERVING: list[Workload] = [
    Decode("decode-8b", models.LLAMA_8B),
    Decode("decode-1b", models.LLAMA_1B),
    Decode("batch-8b", models.LLAMA_8B, batch=64, context=1024),
    Prefill("prefill-8b", models.LLAMA_8B),
    Mixed("mixed-8b", models.LLAMA_8B),
    FewTokens("drafts-8b", models.LLAMA_8B),
    FirstToken("start-1b", models.LLAMA_1B),
    Decode("decode-8b-int8", models.LLAMA_8B, quantize="int8"),
    Decode("decode-8b-fp8", models.LLAMA_8B, quantize="fp8"),
    Decode("decode-8b-int4", models.LLAMA_8B, quantize="int4"),
    Decode("decode-gemma", models.GEMMA_2B),
    Decode("decode-qwen", models.QWEN_SMALL),
    Decode("decode-experts", models.QWEN_EXPERTS),
]
