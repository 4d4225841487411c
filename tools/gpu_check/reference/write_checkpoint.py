"""Has transformers save a random checkpoint in bf16, and PEFT an adapter for it.

With transformers' own initial weights, attention is nearly uniform, so a long context averages
out, and a tied head repeats the last token. Either would hide a fault.
"""

import argparse
import json
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

# Standard deviations. With these scores, a few dozen of 4,000 positions get most of a head's
# attention. Sharper ones would amplify rounding errors as much as faults.
ATTENTION_SCORES, LOGITS = 2.5, 2.0
# Of a projection's outputs, for inputs of 1. Attention's has 1, so that it outweighs these.
SMALL_OUTPUT = 0.3


def distribution(name: str, shape: torch.Size) -> tuple[float, float]:
    """The mean and the standard deviation."""
    module, kind = name.split(".")[-2:]
    if kind == "bias":
        return 0, 0.02
    if module in ("norm", "ln_f"):  # Its random signs hide a token's own embedding from the head.
        return 0, LOGITS * shape[0] ** -0.5
    if len(shape) == 1:
        return 1, 0.1
    if module in ("embed_tokens", "wte", "wpe"):
        return 0, 1
    inputs = shape[0] if module.startswith("c_") else shape[1]  # GPT-2's are transposed.
    if module in ("down_proj", "c_proj") or "lora_B" in name:
        return 0, SMALL_OUTPUT * inputs**-0.5
    return 0, (ATTENTION_SCORES if module == "q_proj" else 1) * inputs**-0.5


def randomize(model: Any) -> None:
    """On the CPU, with a seed for each tensor, so that every host makes the same weights."""

    def fill(name: str, weight: torch.Tensor) -> None:
        generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
        values = torch.empty(weight.shape).normal_(
            *distribution(name, weight.shape), generator=generator
        )
        weight.data.copy_(values.bfloat16())

    trained = {name: each for name, each in model.named_parameters() if each.requires_grad}
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(fill, trained, trained.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=json.loads)
    parser.add_argument("folder", type=Path, help="gets the folders checkpoint and adapter")
    parser.add_argument("--lora-rank", type=int, default=0)
    parser.add_argument("--device", required=True)
    options = parser.parse_args()

    config = AutoConfig.for_model(**options.config, bos_token_id=0, eos_token_id=0)
    with torch.device(options.device):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    randomize(model)
    model.save_pretrained(options.folder / "checkpoint")
    if rank := options.lora_rank:
        from peft import LoraConfig, get_peft_model

        # A new adapter's B is zero, and so would A's gradient be.
        model = get_peft_model(model, LoraConfig(r=rank, lora_alpha=2 * rank))
        randomize(model)
        model.save_pretrained(options.folder / "adapter", save_embedding_layers=False)


if __name__ == "__main__":
    main()
