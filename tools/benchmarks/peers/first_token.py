"""Loads a checkpoint with transformers, and prints the first token for the request on stdin."""

import json
import sys

import torch
from transformers import AutoModelForCausalLM

if __name__ == "__main__":
    folder, device = sys.argv[1:]
    model = AutoModelForCausalLM.from_pretrained(folder, dtype="auto", device_map=device)
    prompt = torch.tensor([json.load(sys.stdin)["tokens"]], device=device)
    with torch.inference_mode():
        print(model(prompt, logits_to_keep=1).logits.argmax().item(), flush=True)
