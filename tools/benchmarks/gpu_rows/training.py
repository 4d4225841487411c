"""Whole train steps: forward, backward, clipping and AdamW."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

from frame import Limit, Row
from processes import Peer

from gpu_rows.workload import Artifact, Bench, Workload

LORA_TARGETS = ("q_proj", "v_proj")
SMALL = {
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "num_attention_heads": 1,
    "intermediate_size": 256,
    "vocab_size": 256,
}


@dataclass
class TrainStep(Workload):
    name: str
    title: str
    preset: str
    config: dict[str, Any]  # What transformers needs to build the preset's model.
    batch: int
    length: int
    lora_rank: int = 0  # 0 trains every weight.
    is_shrunk: bool = False
    compares_hopper = True

    def artifact(self) -> Artifact:
        flags = f"--random-weights --no-dropout --dtype bf16 --max-batch {self.batch}"
        flags += f" --max-seq-len {self.length} --train {'lora' if self.lora_rank else 'full'}"
        if self.lora_rank:
            flags += f" --lora-rank {self.lora_rank} --lora-targets {','.join(LORA_TARGETS)}"
        config = json.dumps(self.config) if self.is_shrunk else ""
        return Artifact(self.name, self.preset, tuple(flags.split()), config)

    def shrunk(self) -> "TrainStep":
        return replace(self, config=self.config | SMALL, batch=2, length=16, is_shrunk=True)

    def peer(self) -> tuple[str, dict[str, Any]]:
        sizes = {"batch": self.batch, "length": self.length}
        lora = {"lora_rank": self.lora_rank, "lora_targets": LORA_TARGETS}
        return "pytorch_gpu_training.py", {"config": self.config} | sizes | lora

    def measure(self, bench: Bench, peer: Peer | None) -> Iterator[Row]:
        title = f"{self.title} of {self.batch} x {self.length:,}"
        for figures, reports in bench.race((), "train_tokens_per_s", peer):
            share = median(report["train_flops_per_s"] for report in reports) / bench.matrix_rate
            limit = Limit("matrix", bench.matrix_rate, share)
            yield Row(self.name, title, bench.hardware, figures, limit=limit)


# Neither side runs dropout.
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
