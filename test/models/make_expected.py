"""Writes rope.json: the rotary frequencies that transformers computes for some configs.

usage: python test/models/make_expected.py      (needs torch and transformers)
"""

import copy
import json
from pathlib import Path
from typing import Any

import transformers
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
CONFIGS: list[dict[str, Any]] = [
    {"head_dim": 128},
    {"head_dim": 80, "partial_rotary_factor": 0.4},
    {"head_dim": 64, "rope_theta": 100000},
    {"head_dim": 80, "rope_parameters": {"rope_type": "default", "rope_theta": 1e6}},
    {"head_dim": 96, "rope_scaling": {"type": "linear", "factor": 2.5}},
    {
        "head_dim": 128,
        "rope_theta": 5e5,
        "rope_scaling": LLAMA3 | {"factor": 8.0, "original_max_position_embeddings": 8192},
    },
    {"head_dim": 64, "rope_parameters": LLAMA3 | {"factor": 3.0, "rope_theta": 5e5}},
    {"head_dim": 128, "rope_theta": 1e6, "rope_scaling": YARN},
    {"head_dim": 64, "rope_scaling": YARN | {"truncate": False, "beta_fast": 16, "beta_slow": 2}},
    {"head_dim": 64, "rope_scaling": YARN | {"mscale": 0.707, "mscale_all_dim": 1.0}},
    {"head_dim": 64, "rope_scaling": YARN | {"factor": 3.0, "attention_factor": 0.9}},
    {"head_dim": 64, "rope_scaling": YARN, "original_max_position_embeddings": 4096},
    {"head_dim": 64, "rope_scaling": YARN, "rope_parameters": {"rope_type": "linear", "factor": 2}},
]


def main() -> None:
    lines = []
    for settings in CONFIGS:
        config: dict[str, Any] = {"max_position_embeddings": 131072} | settings
        rope = LlamaRotaryEmbedding(transformers.LlamaConfig(**copy.deepcopy(config)))
        row = {
            "config": config,
            "magnitude": rope.attention_scaling,
            "frequencies": [float(f"{value:.9g}") for value in rope.inv_freq.tolist()],
        }
        lines.append(json.dumps(row))
    Path(__file__).with_name("rope.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
