"""Holds llmc's answers and scores to transformers in f32. Prints errors and bounds as JSON.

Each bound is twice the error that transformers itself has in bf16, on the same tokens.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

Request = dict[str, Any]  # Its prompt, llmc's greedy answer, and llmc's logprobs of both.
# The planted fault: answers cannot see this part of the long prompt.
HIDDEN_SPAN = (2 / 8, 3 / 8)


def predict(model: Any, request: Request, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Each token's log-probability, and the logits that each token of the answer is picked from."""
    tokens = torch.tensor(request["prompt"] + request["answer"], device=model.device)
    logits = model(tokens[None, :-1], attention_mask=mask, use_cache=False).logits[0].float()
    logprobs = logits.gather(1, tokens[1:, None])[:, 0] - logits.logsumexp(1)
    return logprobs.cpu(), logits[-len(request["answer"]) :].to("cpu", copy=True)


def judge_picks(picks: Tensor, exact: Tensor, rounded: Tensor) -> dict[str, float]:
    """How far below the best logit the worst pick lies.

    Rounding may lower the best logit and raise another, each by the largest error.
    """
    shortfalls = exact.amax(1) - exact.gather(1, picks[:, None])[:, 0]
    return {"error": shortfalls.max().item(), "bound": 2 * (rounded - exact).abs().max().item()}


def judge_scores(scores: Tensor, exact: Tensor, rounded: Tensor) -> dict[str, float]:
    error, own = ((each - exact).abs().mean().item() for each in (scores, rounded))
    return {"error": error, "bound": 2 * own}


def predict_all(model: Any, requests: list[Request]) -> tuple[Tensor, Tensor]:
    logprobs, logits = zip(*(predict(model, request) for request in requests), strict=True)
    return torch.cat(logprobs), torch.cat(logits)


def blinding_mask(request: Request, device: str) -> Tensor:
    prompt = len(request["prompt"])
    length = prompt + len(request["answer"]) - 1
    mask = torch.ones(length, length, dtype=torch.bool, device=device).tril()
    first, end = (int(share * prompt) for share in HIDDEN_SPAN)
    mask[prompt:, first:end] = False
    return mask[None, None]


@torch.inference_mode()
def judge(checkpoint: Path, requests: list[Request], device: str) -> dict[str, Any]:
    full, half = (
        AutoModelForCausalLM.from_pretrained(checkpoint, dtype=dtype).to(device)
        for dtype in (torch.float32, torch.bfloat16)
    )
    *short, long = sorted(requests, key=lambda request: len(request["prompt"]))
    errors = {}
    for name, group in (("short prompts", short), ("long prompt", [long])):
        exact_scores, exact = predict_all(full, group)
        rounded_scores, rounded = predict_all(half, group)
        picks, scores = (
            torch.tensor([value for request in group for value in request[key]])
            for key in ("answer", "logprobs")
        )
        errors[f"the worst token after the {name}"] = judge_picks(picks, exact, rounded)
        errors[f"the mean score of the {name}"] = judge_scores(scores, exact_scores, rounded_scores)
    _, blind = predict(full, long, blinding_mask(long, device))
    return {"errors": errors, "planted": judge_picks(blind.argmax(1), exact, rounded)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="from write_checkpoint.py")
    parser.add_argument("requests", type=Path, help="JSON Lines")
    parser.add_argument("--device", required=True)
    options = parser.parse_args()
    requests = [json.loads(line) for line in options.requests.read_text().splitlines()]
    print(json.dumps(judge(options.folder / "checkpoint", requests, options.device)))


if __name__ == "__main__":
    main()
