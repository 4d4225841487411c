"""Stands in for the model that the manual downloads: its heads, two layers, random weights."""

import json
import math
import random
import re
import struct
from pathlib import Path

from harness import ROOT, Json

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
HIDDEN, KV_WIDTH, INNER, VOCABULARY, LAYERS = 576, 192, 384, 3072, 2
END = "<|end|>"
CONFIG = {
    "model_type": "llama",
    "dtype": "bfloat16",
    "hidden_size": HIDDEN,
    "intermediate_size": INNER,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
    "eos_token_id": 0,
}
TEMPLATE = (
    "{% for turn in messages %}{{ turn.role }}\n{{ turn.content }}" + END + "{% endfor %}"
    "{% if add_generation_prompt %}assistant\n{% endif %}"
)


def tokenizer() -> Json:
    """Bytes, and the words of the example data whole, so that its rows are about as long."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [chr(code) for code in (*plain, *range(256, 256 + 256 - len(plain)))]
    text = (ROOT / "examples/pirate.jsonl").read_text() + " system user assistant"
    words = sorted(set(re.findall(r"[A-Za-z]{2,}", text)))
    pieces = [END, *alphabet, *words, *("Ġ" + word for word in words)]
    return {
        "added_tokens": [{"id": 0, "content": END, "special": True}],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True},
        "decoder": {"type": "ByteLevel"},
        "model": {
            "type": "BPE",
            "ignore_merges": True,
            "vocab": {piece: number for number, piece in enumerate(pieces)},
            "merges": [],
        },
    }


def weights() -> bytes:
    layer = {
        "input_layernorm": [HIDDEN],
        "post_attention_layernorm": [HIDDEN],
        **{f"self_attn.{name}_proj": [HIDDEN, HIDDEN] for name in "qo"},
        **{f"self_attn.{name}_proj": [KV_WIDTH, HIDDEN] for name in "kv"},
        **{f"mlp.{name}_proj": [INNER, HIDDEN] for name in ("gate", "up")},
        "mlp.down_proj": [HIDDEN, INNER],
    }
    shapes = {"embed_tokens": [VOCABULARY, HIDDEN], "norm": [HIDDEN]}
    shapes |= {f"layers.{n}.{name}": shape for n in range(LAYERS) for name, shape in layer.items()}
    header, size = {}, 0
    for name, shape in shapes.items():
        span = [size, size := size + 2 * math.prod(shape)]
        header[f"model.{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": span}
    data = bytearray(random.Random(0).randbytes(size))
    # Keeps each sign, and sets the exponent for magnitudes from 1/32 to 1/8.
    data[1::2] = data[1::2].translate(bytes(byte & 0x80 | 0x3D for byte in range(256)))
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def write_into_cache(cache: Path) -> Path:
    """Lays it out as huggingface_hub does, and returns the checkpoint's folder."""
    home, commit = cache / ("models--" + REPOSITORY.replace("/", "--")), "0" * 40
    folder = home / "snapshots" / commit
    folder.mkdir(parents=True)
    (home / "refs").mkdir()
    (home / "refs/main").write_text(commit)
    (folder / "config.json").write_text(json.dumps(CONFIG))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer()))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    (folder / "model.safetensors").write_bytes(weights())
    return folder
