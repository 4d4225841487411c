"""A train step of transformers, or of PEFT on it, under torch.compile with fused AdamW.

It does the work of `llmc bench`: bf16 matmuls, f32 for what learns, clipping, and new tokens from
the host in each step.
"""

import statistics
import time
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from protocol import settings
from transformers import AttentionInterface, AutoConfig, AutoModelForCausalLM
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from turns import DEVICE, ON_GPU, pytorch_name, serve

WARM_UP_STEPS, TIMED_STEPS = 3, 10


def build_model(given: dict[str, Any]) -> Any:
    config = AutoConfig.for_model(**given["config"], use_cache=False)
    rank = given["lora_rank"]
    # Under its own name it may be handed a mask, which would keep it from the flash kernels.
    AttentionInterface.register("causal", sdpa_attention_forward)
    with torch.device(DEVICE):
        model = AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16 if rank else torch.float32, attn_implementation="causal"
        )
    model.loss_type = "ForCausalLM"  # Left unset, a warning would cut the graph before the loss.
    if rank:
        model = get_peft_model(model, LoraConfig(r=rank, target_modules=given["lora_targets"]))
    return model.train()


class Trainer:
    def __init__(self, given: dict[str, Any]) -> None:
        model = build_model(given)
        self.shape = (given["batch"], given["length"])
        self.vocabulary = model.config.vocab_size
        self.trained = [weight for weight in model.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.AdamW(self.trained, lr=5e-5, fused=True)
        self.loss = torch.compile(lambda rows: model(input_ids=rows, labels=rows).loss)

    def time_step(self) -> float:
        rows = torch.randint(self.vocabulary, self.shape)
        start = time.perf_counter()
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = self.loss(rows.to(DEVICE))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.trained, 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        # Reading the loss waits for all that is queued.
        if not loss.isfinite().item():
            raise SystemExit("the loss is not finite")
        return time.perf_counter() - start

    def measure(self) -> dict[str, Any]:
        if ON_GPU:
            torch.cuda.reset_peak_memory_stats()
        times = [self.time_step() for _ in range(WARM_UP_STEPS + TIMED_STEPS)]
        seconds = statistics.median(times[WARM_UP_STEPS:])
        return {
            "tokens_per_s": self.shape[0] * self.shape[1] / seconds,
            "device_bytes": torch.cuda.max_memory_allocated() if ON_GPU else None,
        }


def main() -> None:
    given = settings()
    trainer = Trainer(given)
    library = "PEFT" if given["lora_rank"] else "transformers"
    serve(pytorch_name(f"compiled, {library}"), trainer.time_step, trainer.measure)


if __name__ == "__main__":
    main()
