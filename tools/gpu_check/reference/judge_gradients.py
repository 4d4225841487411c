"""Holds llmc's first train step to PyTorch in f32. Prints errors and bounds as JSON.

The bounds come from the error that PyTorch itself has in bf16, on the same rows.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional
from transformers import AutoModelForCausalLM

# After one step without clipping, AdamW's first moment is this share of the gradient.
FIRST_MOMENT = 1 - 0.9


def load(folder: Path, dtype: torch.dtype) -> Any:
    model = AutoModelForCausalLM.from_pretrained(folder / "checkpoint", dtype=dtype)
    if not (folder / "adapter").exists():
        return model
    from peft import PeftModel

    return PeftModel.from_pretrained(
        model, str(folder / "adapter"), is_trainable=True, autocast_adapter_dtype=False
    )


def differentiate(model: Any, rows: list[Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
    """Each target's loss, and the gradients of their mean, which rows add to in f32."""
    trained = {
        name.replace(".default.", "."): weight
        for name, weight in model.named_parameters()
        if weight.requires_grad
    }
    sums = {name: torch.zeros_like(each, dtype=torch.float32) for name, each in trained.items()}
    losses, targets = [], sum(len(row) - 1 for row in rows)
    for row in rows:
        logits = model(input_ids=row[None, :-1], use_cache=False).logits[0].float()
        loss = functional.cross_entropy(logits, row[1:], reduction="none")
        gradients = torch.autograd.grad(loss.sum() / targets, list(trained.values()))
        for total, gradient in zip(sums.values(), gradients, strict=True):
            total += gradient
        losses.append(loss.detach())
    return torch.cat(losses), sums


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="from write_checkpoint.py")
    parser.add_argument("data", type=Path, help="JSON Lines of tokens")
    parser.add_argument("output", type=Path, help="of `llmc train`")
    parser.add_argument("--loss", type=float, required=True, help="llmc's")
    parser.add_argument("--device", required=True)
    options = parser.parse_args()

    lines = options.data.read_text().splitlines()
    rows = [torch.tensor(json.loads(line)["tokens"], device=options.device) for line in lines]
    (losses, exact), (rounded_losses, rounded) = (
        differentiate(load(options.folder, dtype).to(options.device), rows)
        for dtype in (torch.float32, torch.bfloat16)
    )
    errors = {
        "the loss": {
            "error": abs(options.loss - losses.mean().item()),
            "bound": (rounded_losses - losses).abs().mean().item(),
        }
    }
    with safe_open(options.output / "training_state/optimizer.safetensors", "pt") as state:
        for name, wanted in exact.items():
            got = state.get_tensor(f"{name}.first_moment").to(options.device) / FIRST_MOMENT
            error, own = ((each - wanted).norm() / wanted.norm() for each in (got, rounded[name]))
            errors[f"the gradient of {name}"] = {"error": error.item(), "bound": 2 * own.item()}
    print(json.dumps({"errors": errors}))


if __name__ == "__main__":
    main()
