"""A model as llmc's preset names it, and the same sizes for the peers."""

import json
import random
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Shape:
    title: str
    preset: str
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    mlp: int  # Of one expert, where there are experts.
    vocabulary: int
    activation: str = "silu"
    head_norms: bool = False
    experts: int = 0
    chosen: int = 0
    gguf_architecture: str = "llama"
    # The preset's other settings, without which llmc takes a checkpoint for another model's.
    settings: dict[str, Any] = field(default_factory=dict, hash=False)


def llama_tensors(model: Shape) -> dict[str, list[int]]:
    queries, keys = model.heads * model.head_size, model.kv_heads * model.head_size
    layer = {
        "input_layernorm": [model.hidden],
        "self_attn.q_proj": [queries, model.hidden],
        "self_attn.k_proj": [keys, model.hidden],
        "self_attn.v_proj": [keys, model.hidden],
        "self_attn.o_proj": [model.hidden, queries],
        "post_attention_layernorm": [model.hidden],
        "mlp.gate_proj": [model.mlp, model.hidden],
        "mlp.up_proj": [model.mlp, model.hidden],
        "mlp.down_proj": [model.hidden, model.mlp],
    }
    shapes = {"embed_tokens": [model.vocabulary, model.hidden], "norm": [model.hidden]}
    for index in range(model.layers):
        shapes |= {f"layers.{index}.{name}": shape for name, shape in layer.items()}
    return {f"model.{name}.weight": shape for name, shape in shapes.items()}


def config_of(model: Shape) -> dict[str, Any]:
    """As a Llama with a tied head."""
    config = {
        "model_type": "llama",
        "dtype": "bfloat16",
        "num_hidden_layers": model.layers,
        "hidden_size": model.hidden,
        "num_attention_heads": model.heads,
        "num_key_value_heads": model.kv_heads,
        "head_dim": model.head_size,
        "intermediate_size": model.mlp,
        "vocab_size": model.vocabulary,
        "tie_word_embeddings": True,
    }
    if model.experts:
        config |= {"num_experts": model.experts, "num_experts_per_tok": model.chosen}
        config |= {"moe_intermediate_size": model.mlp}
    return config | model.settings


def write_llama_checkpoint(model: Shape, folder: Path) -> None:
    """With small random numbers in bf16."""
    (folder / "config.json").write_text(json.dumps(config_of(model)))

    header, size = {}, 0
    for name, shape in llama_tensors(model).items():
        end = size + 2 * prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [size, end]}
        size = end
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    numbers = bytearray(random.Random(0).randbytes(1 << 22))
    # A high byte keeps its sign, and gets the exponent of 2^-7.
    numbers[1::2] = numbers[1::2].translate(bytes(byte & 0x80 | 0x3C for byte in range(256)))
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for start in range(0, size, len(numbers)):
            file.write(numbers[: size - start])
