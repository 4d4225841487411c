"""The served models."""

import json
from dataclasses import dataclass, replace

from shapes import Shape, config_of

from gpu_rows.workload import Artifact


@dataclass(frozen=True)
class Model(Shape):
    family: str = "llama"
    config: str = ""  # In place of the preset.

    def shrunk(self) -> "Model":
        small = replace(self, layers=2, hidden=64, heads=2, kv_heads=1, head_size=32, mlp=128)
        small = replace(small, vocabulary=256, experts=self.experts // 16, chosen=self.chosen // 4)
        config = config_of(small) | {"model_type": self.family, "max_position_embeddings": 64}
        return replace(small, config=json.dumps(config))

    def artifact(self, suffix: str = "", flags: str = "") -> Artifact:
        flags = f"--random-weights --dtype bf16 --max-batch 64 {flags}"
        return Artifact(self.preset + suffix, self.preset, tuple(flags.split()), self.config)


LLAMA_8B = Model("Llama-3.1-8B", "llama-3.1-8b", 32, 4096, 32, 8, 128, 14336, 128256)
LLAMA_1B = Model(
    *("Llama-3.2-1B", "llama-3.2-1b", 16, 2048, 32, 8, 64, 8192, 128256),
    settings={
        "rms_norm_eps": 1e-5,
        "rope_parameters": {
            "rope_type": "llama3",
            "rope_theta": 5e5,
            "factor": 32.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        },
    },
)
GEMMA_2B = Model("Gemma-2B", "gemma-2b", 18, 2048, 8, 1, 256, 16384, 256000, "gelu", family="gemma")
QWEN_SMALL = Model(
    "Qwen3-0.6B", "qwen3-0.6b", 28, 1024, 16, 8, 128, 3072, 151936, head_norms=True, family="qwen3"
)
QWEN_EXPERTS = Model(
    *("Qwen3-30B-A3B", "qwen3-30b-a3b", 48, 2048, 32, 4, 128, 768, 151936),
    head_norms=True,
    experts=128,
    chosen=8,
    family="qwen3_moe",
)
