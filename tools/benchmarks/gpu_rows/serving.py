"""Decode, prefill, and the time from starting a process to its first token."""

import json
import sys
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median
from typing import Any

from frame import LLMC, Limit, Row, Sample, take_turns
from processes import PEERS, Peer, time_process
from shapes import write_llama_checkpoint

from gpu_rows import models
from gpu_rows.models import Model
from gpu_rows.workload import Bench, Workload

DECODE_STEPS = 64


def race(
    bench: Bench, peer: Peer | None, run_llmc: Callable[[], dict[str, Any]], rate: str
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Each contender's tokens a second, and all that llmc reported in each round."""
    reports = []

    def sample_llmc() -> Sample:
        reports.append(run_llmc())
        return Sample(reports[-1][rate])

    contenders = {LLMC: sample_llmc}
    if peer:
        contenders[peer.name] = lambda: Sample(peer.measure()["tokens_per_s"])
    return take_turns(contenders, bench.rounds), reports


@dataclass
class Decode(Workload):
    name: str
    model: Model
    batch: int = 1
    context: int = 256  # llmc's mean over the steps, and the size of the peer's cache.
    quantize: str | None = None

    def __post_init__(self) -> None:
        self.artifacts = [self.model.artifact(self.quantize)]

    def start_peer(self) -> Peer | None:
        if self.quantize:  # Its yardstick is llmc's own 16-bit row.
            return None
        sizes = {"batch": self.batch, "tokens": 1, "context": self.context}
        return Peer("pytorch_gpu_serving.py", asdict(self.model) | sizes)

    def measure(self, bench: Bench, peer: Peer | None) -> Row:
        # Requests that are prefilled first start to decode while the rest wait.
        steps = DECODE_STEPS + self.batch
        words = (
            *("--batch", self.batch, "--temperature", 0),
            *("--prompt-len", self.context - steps // 2, "--new-tokens", steps),
            *("--cache-tokens", max(8192, self.batch * (self.context + steps))),
        )
        figures, reports = race(
            bench,
            peer,
            lambda: bench.llmc("bench", self.artifacts[0], *words),
            "decode_tokens_per_s",
        )
        rate = max(bench.read_rate, *(report["read_bandwidth"] for report in reports))
        share = median(report["decode_bandwidth"] for report in reports) / rate
        weights = f" in {self.quantize}" if self.quantize else ""
        title = f"{self.model.title}{weights}, decode at batch {self.batch}"
        title += f", context {self.context:,}"
        return Row(self.name, title, bench.hardware, figures, limit=Limit("read", rate, share))


@dataclass
class Prefill(Workload):
    name: str
    model: Model
    tokens: int = 2048
    prompts: int = 8  # A step each, so that the card's clock settles as it does for the peer.

    def __post_init__(self) -> None:
        self.artifacts = [self.model.artifact()]

    def start_peer(self) -> Peer:
        sizes = {"batch": 1, "tokens": self.tokens, "context": self.tokens}
        return Peer("pytorch_gpu_serving.py", asdict(self.model) | sizes | {"steps": self.prompts})

    def measure(self, bench: Bench, peer: Peer | None) -> Row:
        words = (
            *("--batch", self.prompts, "--temperature", 0),
            *("--prompt-len", self.tokens, "--new-tokens", 1),
            *("--cache-tokens", self.prompts * 2 * self.tokens),
        )
        figures, reports = race(
            bench,
            peer,
            lambda: bench.llmc("bench", self.artifacts[0], *words),
            "prefill_tokens_per_s",
        )
        share = median(report["prefill_flops_per_s"] for report in reports) / bench.matrix_rate
        title = f"{self.model.title}, prefill of {self.tokens:,}"
        limit = Limit("matrix", bench.matrix_rate, share)
        return Row(self.name, title, bench.hardware, figures, limit=limit)


@dataclass
class FirstToken(Workload):
    """The peer runs eagerly here, which starts sooner than compiling."""

    name: str
    model: Model
    tokens: int = 128

    def __post_init__(self) -> None:
        self.artifacts = [self.model.artifact()]

    def measure(self, bench: Bench, peer: Peer | None) -> Row:
        request = json.dumps({"tokens": list(range(self.tokens))}) + "\n"
        with tempfile.TemporaryDirectory() as folder:
            write_llama_checkpoint(self.model, Path(folder))
            llmc: list[str | Path] = [bench.llmc_run, "run", bench.artifacts[self.artifacts[0]]]
            llmc += ["--weights", folder, "--input", "-", "--max-new-tokens", "1", "--json"]
            contenders = {LLMC: lambda: time_process(llmc, request)}
            if bench.with_peers:
                eager: list[str | Path] = [sys.executable, PEERS / "first_token.py", folder]
                contenders["transformers, eager"] = lambda: time_process(eager, request)
            figures = take_turns(contenders, bench.rounds)
        title = f"{self.model.title}, start to first token"
        return Row(self.name, title, bench.hardware, figures, unit="s")


SERVING: list[Workload] = [
    Decode("decode-8b", models.LLAMA_8B),
    Decode("decode-1b", models.LLAMA_1B),
    Decode("batch-8b", models.LLAMA_8B, batch=64, context=1024),
    Prefill("prefill-8b", models.LLAMA_8B),
    FirstToken("start-1b", models.LLAMA_1B),
    Decode("decode-8b-int8", models.LLAMA_8B, quantize="int8"),
    Decode("decode-8b-fp8", models.LLAMA_8B, quantize="fp8"),
    Decode("decode-gemma", models.GEMMA_2B),
    Decode("decode-qwen", models.QWEN_SMALL),
    Decode("decode-experts", models.QWEN_EXPERTS),
]
