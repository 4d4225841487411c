"""A model of transformers in PyTorch on the CPU: generating, or taking train steps."""

import resource
import time
from functools import partial
from types import SimpleNamespace
from typing import Any

import protocol
import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM

JOB = SimpleNamespace(**protocol.settings())
NAME = f"PyTorch {'.'.join(torch.__version__.split('.')[:2])}"


class Session:
    def __init__(self, dtype: torch.dtype) -> None:
        self.model = AutoModelForCausalLM.from_pretrained(JOB.checkpoint, dtype=dtype)
        self.after_prompt: Any = None

    @torch.inference_mode()
    def prefill(self) -> dict[str, Any]:
        tokens = torch.arange(JOB.prompt).repeat(JOB.batch, 1)
        start = time.perf_counter()
        self.after_prompt = self.model(tokens, logits_to_keep=1)
        self.after_prompt.logits.argmax(-1)
        return {"seconds": time.perf_counter() - start}

    @torch.inference_mode()
    def decode(self) -> dict[str, Any]:
        if self.after_prompt is None:
            self.prefill()
        logits, cache = self.after_prompt.logits, self.after_prompt.cache
        start = time.perf_counter()
        for _ in range(JOB.steps):
            logits = self.model(logits.argmax(-1), cache=cache).logits
        seconds = time.perf_counter() - start
        cache.crop(-JOB.steps)
        return {"seconds": seconds}


def first_token(dtype: torch.dtype) -> dict[str, Any]:
    start = time.perf_counter()
    Session(dtype).prefill()
    return {"seconds": time.perf_counter() - start}


def warm_up_generating() -> tuple[str, protocol.Measure]:
    """Without bf16 instructions, f32 can be the faster although it reads twice the bytes."""
    candidates: dict[str, protocol.Measure] = {}
    for name, dtype in (("f32", torch.float32), ("bf16", torch.bfloat16)):
        candidates[f"{NAME} eager, {name}"] = (
            partial(first_token, dtype)
            if JOB.work == "first_token"
            else getattr(Session(dtype), JOB.work)
        )
    return protocol.fastest(candidates)


def warm_up_training() -> tuple[str, protocol.Measure]:
    config = AutoConfig.from_pretrained(JOB.checkpoint, use_cache=False)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32).train()
    if JOB.lora_rank:
        import peft  # Slow to import.

        adapter = peft.LoraConfig(r=JOB.lora_rank, target_modules=["q_proj", "v_proj"])
        model = peft.get_peft_model(model, adapter)
    if JOB.compiled:
        # Layer by layer, so that one compilation serves them all.
        for module in model.modules():
            if isinstance(module, transformers.GradientCheckpointingLayer):
                module.compile()
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, fused=True)

    def step() -> dict[str, Any]:
        tokens = torch.randint(config.vocab_size, (JOB.batch, JOB.length))
        start = time.perf_counter()
        model(tokens, labels=tokens).loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        return {"seconds": time.perf_counter() - start, "peak_bytes": peak_bytes}

    step()
    return f"{NAME} {'compiled' if JOB.compiled else 'eager'}", step


if __name__ == "__main__":
    torch.set_num_threads(JOB.threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    protocol.serve(warm_up_training if JOB.work == "train" else warm_up_generating)
