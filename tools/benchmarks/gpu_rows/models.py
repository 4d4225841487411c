"""The served models: llmc's preset, and the same sizes for the peers."""

import json
import random
from dataclasses import dataclass
from math import prod
from pathlib import Path

from gpu_rows.workload import Artifact


@dataclass(frozen=True)
class Model:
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

    def artifact(self, quantize: str | None = None) -> Artifact:
        flags = ("--random-weights", "--dtype", "bf16", "--max-batch", "64")
        if quantize:
            return Artifact(
                f"{self.preset}-{quantize}", self.preset, (*flags, "--quantize", quantize)
            )
        return Artifact(self.preset, self.preset, flags)


LLAMA_8B = Model("Llama-3.1-8B", "llama-3.1-8b", 32, 4096, 32, 8, 128, 14336, 128256)
LLAMA_1B = Model("Llama-3.2-1B", "llama-3.2-1b", 16, 2048, 32, 8, 64, 8192, 128256)
GEMMA_2B = Model("Gemma-2B", "gemma-2b", 18, 2048, 8, 1, 256, 16384, 256000, activation="gelu")
QWEN_SMALL = Model("Qwen3-0.6B", "qwen3-0.6b", 28, 1024, 16, 8, 128, 3072, 151936, head_norms=True)
QWEN_EXPERTS = Model(
    "Qwen3-30B-A3B", "qwen3-30b-a3b", 48, 2048, 32, 4, 128, 768, 151936, "silu", True, 128, 8
)


def llama_tensors(model: Model) -> dict[str, list[int]]:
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


def write_llama_checkpoint(model: Model, folder: Path) -> None:
    """With a tied head, and small random numbers in bf16."""
    config = {
        "model_type": "llama",
        "dtype": "bfloat16",
        "num_hidden_layers": model.layers,
        "hidden_size": model.hidden,
        "num_attention_heads": model.heads,
        "num_key_value_heads": model.kv_heads,
        "intermediate_size": model.mlp,
        "vocab_size": model.vocabulary,
        "tie_word_embeddings": True,
    }
    (folder / "config.json").write_text(json.dumps(config))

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
