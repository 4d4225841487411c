"""The configs of the models that no fixture holds, and small ones for a rehearsal."""

from gpu_check.model import Config

LLAMA_1B: Config = {
    "model_type": "llama",
    "num_hidden_layers": 16,
    "hidden_size": 2048,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "intermediate_size": 8192,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
    "rope_parameters": {
        "rope_type": "llama3",
        "rope_theta": 5e5,
        "factor": 32.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    },
}


def gpt2(layers: int, hidden: int, heads: int, vocabulary: int = 50257) -> Config:
    sizes = {"n_layer": layers, "n_embd": hidden, "n_head": heads, "vocab_size": vocabulary}
    no_dropout = dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0)
    return {"model_type": "gpt2", "n_positions": 1024, **sizes, **no_dropout}


GPT2_124M = gpt2(12, 768, 12)
SMALL_LLAMA: Config = {
    **LLAMA_1B,
    "num_hidden_layers": 1,
    "hidden_size": 64,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "intermediate_size": 128,
    "vocab_size": 256,
}
# These two are just wide enough for warpgroup_matmul at 2,048 rows, and for head_matmul.
WIDE_LLAMA: Config = {**SMALL_LLAMA, "intermediate_size": 1536, "vocab_size": 1024}
WIDE_GPT2: Config = {**gpt2(1, 64, 1, vocabulary=1025), "n_inner": 1536}
