"""Whole train steps: forward, backward, clipping and AdamW."""

from dataclasses import dataclass
from statistics import median
from typing import Any

from frame import LLMC, Limit, Row, Sample, take_turns
from processes import Peer

from gpu_rows.workload import Artifact, Bench, Workload

LORA_TARGETS = ("q_proj", "v_proj")


@dataclass
class TrainStep(Workload):
    name: str
    title: str
    preset: str
    config: dict[str, Any]  # What transformers needs to build the preset's model.
    batch: int
    length: int
    lora_rank: int = 0  # 0 trains every weight.

    def __post_init__(self) -> None:
        flags = f"--random-weights --dtype bf16 --max-batch {self.batch}"
        flags += f" --max-seq-len {self.length} --train {'lora' if self.lora_rank else 'full'}"
        if self.lora_rank:
            flags += f" --lora-rank {self.lora_rank} --lora-targets {','.join(LORA_TARGETS)}"
        self.artifacts = [Artifact(self.name, self.preset, tuple(flags.split()))]

    def start_peer(self) -> Peer:
        sizes = {"batch": self.batch, "length": self.length}
        lora = {"lora_rank": self.lora_rank, "lora_targets": LORA_TARGETS}
        return Peer("pytorch_gpu_training.py", {"config": self.config} | sizes | lora)

    def measure(self, bench: Bench, peer: Peer | None) -> Row:
        flop_rates = []

        def sample(figures: dict[str, Any]) -> Sample:
            return Sample(figures["train_tokens_per_s"], figures["device_bytes"])

        def sample_llmc() -> Sample:
            report = bench.llmc("bench", self.artifacts[0])
            flop_rates.append(report["train_flops_per_s"])
            return sample(report)

        contenders = {LLMC: sample_llmc}
        if peer:
            contenders[peer.name] = lambda: sample(peer.measure())
        figures = take_turns(contenders, bench.rounds)
        limit = Limit("matrix", bench.matrix_rate, median(flop_rates) / bench.matrix_rate)
        title = f"{self.title} of {self.batch} x {self.length:,}"
        return Row(self.name, title, bench.hardware, figures, limit=limit)


# llmc has no dropout, so the peer is spared it too.
GPT2 = {"model_type": "gpt2", "attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
GEMMA_2B = {
    "model_type": "gemma",
    "num_hidden_layers": 18,
    "hidden_size": 2048,
    "num_attention_heads": 8,
    "num_key_value_heads": 1,
    "intermediate_size": 16384,
}

TRAINING: list[Workload] = [
    TrainStep("train-gpt2", "GPT-2 124M, train step", "gpt2", GPT2, 32, 1024),
    TrainStep("lora-gemma", "Gemma-2B, LoRA step", "gemma-2b", GEMMA_2B, 8, 512, lora_rank=4),
]
