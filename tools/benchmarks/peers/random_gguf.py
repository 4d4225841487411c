"""GGUF files with random weights and a tied head, for llama.cpp to be timed on."""

from pathlib import Path
from types import SimpleNamespace

import gguf
import numpy as np


class ModelFile:
    """`model` has the fields of a Shape."""

    def __init__(self, path: Path, model: SimpleNamespace, weight_type: str) -> None:
        self.model = model
        self.writer = gguf.GGUFWriter(path, model.gguf_architecture)
        self.stored = gguf.GGMLQuantizationType[weight_type.upper()]
        self.random = np.random.default_rng(0)

    def matrix(self, name: str, rows: int, depth: int) -> None:
        values = self.random.normal(0, 0.02, (32, depth)).astype(np.float32)
        few = gguf.quantize(values, self.stored)
        whole = np.resize(few, (rows, few.shape[1]))
        self.writer.add_tensor(f"{name}.weight", whole, raw_dtype=self.stored)

    def filled(self, name: str, *shape: int, value: float = 1) -> None:
        self.writer.add_tensor(name, np.full(shape, value, np.float32))

    def norms(self, layer: int, size: int, *names: str) -> None:
        for name in names:
            self.filled(f"blk.{layer}.{name}_norm.weight", size)

    def attention(self, layer: int, size: int, gated: bool = False, keys: bool = True) -> None:
        model, queries = self.model, self.model.heads * size
        self.matrix(f"blk.{layer}.attn_q", queries * (1 + gated), model.hidden)
        for name in "kv" if keys else "":
            self.matrix(f"blk.{layer}.attn_{name}", model.kv_heads * size, model.hidden)
        self.matrix(f"blk.{layer}.attn_output", model.hidden, queries)

    def mlp(self, layer: int, width: int) -> None:
        self.matrix(f"blk.{layer}.ffn_gate", width, self.model.hidden)
        self.matrix(f"blk.{layer}.ffn_up", width, self.model.hidden)
        self.matrix(f"blk.{layer}.ffn_down", self.model.hidden, width)


def add_llama(file: ModelFile, model: SimpleNamespace) -> None:
    file.writer.add_feed_forward_length(model.mlp)
    for layer in range(model.layers):
        file.norms(layer, model.hidden, "attn", "ffn")
        file.attention(layer, model.head_size)
        file.mlp(layer, model.mlp)


def add_qwen35(file: ModelFile, model: SimpleNamespace) -> None:
    """With the linear attention of Qwen3.5-0.8B."""
    heads, size, taps = 16, 128, 4
    writer, inner = file.writer, heads * size
    writer.add_feed_forward_length(model.mlp)
    writer.add_rope_dimension_count(model.head_size // 4)
    writer.add_rope_dimension_sections([11, 11, 10, 0])
    writer.add_ssm_conv_kernel(taps)
    writer.add_ssm_inner_size(inner)
    writer.add_ssm_state_size(size)
    writer.add_ssm_time_step_rank(heads)
    writer.add_ssm_group_count(heads)
    for layer in range(model.layers):
        file.norms(layer, model.hidden, "attn", "post_attention")
        file.mlp(layer, model.mlp)
        if layer % 4 == 3:
            file.attention(layer, model.head_size, gated=True)
            file.norms(layer, model.head_size, "attn_q", "attn_k")
            continue
        inputs = {"attn_qkv": 3 * inner, "attn_gate": inner, "ssm_beta": heads, "ssm_alpha": heads}
        for name, rows in inputs.items():
            file.matrix(f"blk.{layer}.{name}", rows, model.hidden)
        file.filled(f"blk.{layer}.ssm_conv1d.weight", 3 * inner, taps, value=0.25)
        file.filled(f"blk.{layer}.ssm_dt.bias", heads)
        file.filled(f"blk.{layer}.ssm_a", heads, value=-0.1)
        file.norms(layer, size, "ssm")
        file.matrix(f"blk.{layer}.ssm_out", model.hidden, inner)


def add_gemma4(file: ModelFile, model: SimpleNamespace) -> None:
    """With the windows, shared keys and embeddings for each layer of Gemma 4 E2B."""
    sharing, per_layer, sliding_head_size = 20, 256, 256
    writer, owners = file.writer, model.layers - sharing
    slides = [layer % 5 != 4 for layer in range(model.layers)]
    widths = [model.mlp] * owners + [2 * model.mlp] * sharing
    writer.add_feed_forward_length(widths)
    writer.add_sliding_window(512)
    writer.add_sliding_window_pattern(slides)
    writer.add_shared_kv_layers(sharing)
    writer.add_embedding_length_per_layer_input(per_layer)
    writer.add_final_logit_softcapping(30)
    for part in ("key", "value"):
        writer.add_uint32(f"gemma4.attention.{part}_length_swa", sliding_head_size)
    writer.add_uint32("gemma4.rope.dimension_count_swa", sliding_head_size)
    file.matrix("per_layer_token_embd", model.vocabulary, per_layer * model.layers)
    file.matrix("per_layer_model_proj", per_layer * model.layers, model.hidden)
    file.filled("per_layer_proj_norm.weight", per_layer)
    file.filled("rope_freqs.weight", model.head_size // 2)
    for layer in range(model.layers):
        size = sliding_head_size if slides[layer] else model.head_size
        file.norms(layer, model.hidden, "attn", "post_attention", "ffn", "post_ffw", "post")
        file.attention(layer, size, keys=layer < owners)
        file.norms(layer, size, "attn_q", *["attn_k"] * (layer < owners))
        file.mlp(layer, widths[layer])
        file.matrix(f"blk.{layer}.inp_gate", per_layer, model.hidden)
        file.matrix(f"blk.{layer}.proj", model.hidden, per_layer)


ARCHITECTURES = {"llama": add_llama, "qwen35": add_qwen35, "gemma4": add_gemma4}


def write_model(path: Path, model: SimpleNamespace, weight_type: str) -> None:
    file = ModelFile(path, model, weight_type)
    writer = file.writer
    writer.add_block_count(model.layers)
    writer.add_context_length(2048)
    writer.add_embedding_length(model.hidden)
    writer.add_head_count(model.heads)
    writer.add_head_count_kv(model.kv_heads)
    writer.add_key_length(model.head_size)
    writer.add_value_length(model.head_size)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(model.vocabulary)
    writer.add_tokenizer_model("none")
    file.matrix("token_embd", model.vocabulary, model.hidden)
    file.filled("output_norm.weight", model.hidden)
    ARCHITECTURES[model.gguf_architecture](file, model)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
