"""A greedy step of a decoder in PyTorch at its fastest.

Each layer runs under torch.compile with coordinate-descent tuning, QKV and gate/up are merged, the
cache is static, and the step is one CUDA graph. The step ends at the cache's last position, so
attention needs no mask and takes the fused kernels.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import protocol
import torch
import torch._inductor.config
import turns
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

SIZES = SimpleNamespace(**protocol.settings())
Weights = dict[str, Tensor]


def random(*shape: int) -> Tensor:
    empty = torch.empty(shape, dtype=torch.bfloat16, device=SIZES.device)
    return empty.normal_(std=shape[-1] ** -0.5)


def make_layer() -> Weights:
    stack = [SIZES.experts] if SIZES.experts else []
    cache = (SIZES.batch, SIZES.kv_heads, SIZES.context, SIZES.head_size)
    return {
        "attention_gain": 1 + random(SIZES.hidden),
        "qkv": random((SIZES.heads + 2 * SIZES.kv_heads) * SIZES.head_size, SIZES.hidden),
        "query_gain": 1 + random(SIZES.head_size),
        "key_gain": 1 + random(SIZES.head_size),
        "keys": random(*cache),
        "values": random(*cache),
        "output": random(SIZES.hidden, SIZES.heads * SIZES.head_size),
        "mlp_gain": 1 + random(SIZES.hidden),
        "router": random(SIZES.experts, SIZES.hidden),
        "gate_up": random(*stack, 2 * SIZES.mlp, SIZES.hidden),
        "down": random(*stack, SIZES.hidden, SIZES.mlp),
    }


def norm(rows: Tensor, gain: Tensor) -> Tensor:
    wide = rows.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-5)).type_as(rows) * gain


def rotate(heads: Tensor, turn: Tensor) -> Tensor:
    cosine, sine = turn[:, None].chunk(2, -1)
    low, high = heads.chunk(2, -1)
    return torch.cat((low * cosine - high * sine, high * cosine + low * sine), -1)


def attend(rows: Tensor, layer: Weights, positions: Tensor, turn: Tensor) -> Tensor:
    heads = functional.linear(rows, layer["qkv"]).unflatten(-1, (-1, SIZES.head_size))
    query, key, value = heads.split((SIZES.heads, SIZES.kv_heads, SIZES.kv_heads), 2)
    if SIZES.head_norms:
        query, key = norm(query, layer["query_gain"]), norm(key, layer["key_gain"])
    query, key, value = (
        each.transpose(1, 2) for each in (rotate(query, turn), rotate(key, turn), value)
    )
    layer["keys"][:, :, positions] = key
    layer["values"][:, :, positions] = value
    prefill = SIZES.tokens > 1
    if not prefill:
        key, value = layer["keys"], layer["values"]
    mixed = functional.scaled_dot_product_attention(
        query, key, value, is_causal=prefill, enable_gqa=True
    )
    return functional.linear(mixed.transpose(1, 2).flatten(2), layer["output"])


def gate(merged: Tensor) -> Tensor:
    gates, ups = merged.chunk(2, -1)
    if SIZES.activation == "gelu":
        return functional.gelu(gates, approximate="tanh") * ups
    return functional.silu(gates) * ups


def mix_experts(rows: Tensor, layer: Weights) -> Tensor:
    """For one token. As multiplies and sums, so that the compiler gathers the weights in place."""
    logits, experts = functional.linear(rows, layer["router"]).flatten().topk(SIZES.chosen)
    inner = gate((layer["gate_up"][experts] * rows).sum(-1))
    results = (layer["down"][experts] * inner[:, None]).sum(-1)
    return (results * logits.softmax(-1)[:, None]).sum(0)


@torch.compile(fullgraph=True, dynamic=False)
def run_layer(rows: Tensor, layer: Weights, positions: Tensor, turn: Tensor) -> Tensor:
    rows = rows + attend(norm(rows, layer["attention_gain"]), layer, positions, turn)
    normed = norm(rows, layer["mlp_gain"])
    if SIZES.experts:
        return rows + mix_experts(normed, layer)
    inner = gate(functional.linear(normed, layer["gate_up"]))
    return rows + functional.linear(inner, layer["down"])


@torch.compile(fullgraph=True, dynamic=False)
def pick_tokens(rows: Tensor, gain: Tensor, head: Tensor) -> Tensor:
    return functional.linear(norm(rows[:, -1:], gain), head).argmax(-1)


def make_step(layer_count: int) -> Callable[[], None]:
    layers = [make_layer() for _ in range(layer_count)]
    table, gain = random(SIZES.vocabulary, SIZES.hidden), 1 + random(SIZES.hidden)
    turn_table = 1 + random(SIZES.context, SIZES.head_size)
    tokens = torch.randint(SIZES.vocabulary, (SIZES.batch, SIZES.tokens), device=SIZES.device)
    positions = torch.arange(SIZES.context - SIZES.tokens, SIZES.context, device=SIZES.device)
    # cuDNN has the fastest prefill, and FlashAttention splits a long context when decoding.
    backends = [SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION]
    if SIZES.tokens > 1 or SIZES.batch > 1:
        backends.reverse()

    def step() -> None:
        rows, turn = table[tokens], turn_table[positions]
        with torch.no_grad(), sdpa_kernel(backends, set_priority=True):
            for layer in layers:
                rows = run_layer(rows, layer, positions, turn)
            tokens[:, -1:] = pick_tokens(rows, gain, table)

    return step


def measure() -> dict[str, Any]:
    step = make_step(SIZES.layers)  # It owns the memory that the graph uses.
    seconds = turns.seconds_for(turns.as_graph(step), SIZES.steps)
    return {"tokens_per_s": SIZES.batch * SIZES.tokens / seconds}


if __name__ == "__main__":
    torch._inductor.config.coordinate_descent_tuning = True
    turns.serve(turns.pytorch_name("compiled"), lambda: make_step(2)(), measure)
