"""Loads a checkpoint with transformers, and prints the first token for the request on stdin."""

import json
import sys

import torch
from transformers import AutoModelForCausalLM

if __name__ == "__main__":
    model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype="auto", device_map="cuda")
    prompt = torch.tensor([json.load(sys.stdin)["tokens"]], device="cuda")
    with torch.inference_mode():
        print(model(prompt, logits_to_keep=1).logits.argmax().item(), flush=True)
