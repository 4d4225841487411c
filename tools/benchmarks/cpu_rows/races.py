"""llmc against its peers, and against the limits of the machine."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from statistics import median
from typing import Any, Literal

from frame import LLMC, Figure, Limit, Row, Sample, summarize
from processes import time_process
from shapes import Shape

from cpu_rows.bench import SMOL, Bench, Job, Report, Workload

GPT2 = {"model_type": "gpt2", "attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
EXPERTS = {
    "model_type": "qwen3_moe",
    "num_hidden_layers": 24,
    "hidden_size": 1024,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "num_experts": 32,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 512,
    "vocab_size": 49152,
    "tie_word_embeddings": True,
}
QWEN35 = Shape(
    *("Qwen3.5-0.8B", "qwen3.5-0.8b", 24, 1024, 8, 2, 256, 3584, 248320), gguf_architecture="qwen35"
)
GEMMA4 = Shape(
    *("Gemma 4 E2B", "gemma-4-e2b", 35, 1536, 8, 1, 512, 6144, 262144), gguf_architecture="gemma4"
)
# For each phase, the limit that it meets and llmc's use of it, as `bench --json` names them.
LIMITS: dict[str, tuple[Literal["read", "matrix"], str, str]] = {
    "decode": ("read", "read_bandwidth", "decode_bandwidth"),
    "prefill": ("matrix", "peak_flops_per_s", "prefill_flops_per_s"),
    "train": ("matrix", "peak_flops_per_s", "train_flops_per_s"),
}


def limit_of(phase: str, reports: Sequence[Report]) -> Limit:
    """Each round is held to the limit that its own process measured."""
    kind, limit, used = LIMITS[phase]
    share = median(report[used] / report[limit] for report in reports)
    return Limit(kind, round(median(report[limit] for report in reports)), round(share, 3))


def race_for_tokens(
    bench: Bench,
    runs: Mapping[str, Callable[[], Report]],
    phase: str,
    tokens: int,
    jobs: Sequence[Job],
) -> tuple[dict[str, Figure], Limit]:
    """`runs` are llmc's own: LLMC, and any that it is compared with."""
    reports: dict[str, list[Report]] = {name: [] for name in runs}

    def sample(name: str) -> Sample:
        reports[name].append(report := runs[name]())
        return Sample(report[f"{phase}_tokens_per_s"], report["peak_rss_bytes"])

    own = {name: partial(sample, name) for name in runs}
    return bench.race(own, jobs, lambda seconds: tokens / seconds), limit_of(phase, reports[LLMC])


def generating_peers(bench: Bench, quantized: bool = False, **work: Any) -> list[Job]:
    llama_cpp = {"model": asdict(SMOL), "weight_types": ["q8_0"] if quantized else ["bf16", "f16"]}
    jobs = [("llama_cpp_cpu.py", llama_cpp | work)]
    if bench.with_peers and not quantized:
        jobs.append(("pytorch_cpu.py", {"checkpoint": str(bench.checkpoint)} | work))
    return jobs


def decode(
    bench: Bench, name: str, batch: int, prompt: int, steps: int, quantized: bool = False
) -> Iterator[Row]:
    artifact = bench.compile(SMOL.preset, "--dtype bf16" + " --quantize int8" * quantized)
    flags = f"--batch {batch} --prompt-len {prompt} --new-tokens {steps + 1}"
    jobs = generating_peers(
        bench, quantized, work="decode", batch=batch, prompt=prompt, steps=steps
    )
    runs = {LLMC: partial(bench.llmc, artifact, flags)}
    if quantized:
        runs["llmc in bf16"] = partial(bench.llmc, bench.compile(SMOL.preset), flags)
    figures, limit = race_for_tokens(bench, runs, "decode", batch * steps, jobs)
    title = f"{SMOL.title}{' in int8' * quantized}, decode at batch {batch}"
    yield Row(name, title, bench.hardware, figures, limit=limit)


def prefill(bench: Bench, name: str, prompt: int) -> Iterator[Row]:
    run = partial(bench.llmc, bench.compile(SMOL.preset), f"--prompt-len {prompt} --new-tokens 1")
    jobs = generating_peers(bench, work="prefill", batch=1, prompt=prompt, steps=0)
    figures, limit = race_for_tokens(bench, {LLMC: run}, "prefill", prompt, jobs)
    title = f"{SMOL.title}, prefill of {prompt}"
    yield Row(name, title, bench.hardware, figures, limit=limit)


def first_token(bench: Bench, name: str, prompt: int) -> Iterator[Row]:
    """llmc's time starts with its process. A peer's starts later, once Python has imported it."""
    command = bench.command("run", bench.compile(SMOL.preset), "--input - --max-new-tokens 1")
    request = json.dumps({"tokens": list(range(prompt))}) + "\n"
    llmc = partial(time_process, [*command, "--weights", bench.checkpoint], request)
    jobs = generating_peers(bench, work="first_token", batch=1, prompt=prompt, steps=0)
    title = f"{SMOL.title}, start to first token"
    yield Row(name, title, bench.hardware, bench.race({LLMC: llmc}, jobs, float), unit="s")


def train(bench: Bench, name: str, batch: int, length: int, lora_rank: int = 0) -> Iterator[Row]:
    """In f32, with clipping and AdamW."""
    if lora_rank:
        title, folder = f"{SMOL.title}, LoRA step", bench.checkpoint
        flags = f"--train lora --lora-rank {lora_rank}"
    else:
        title, folder, flags = "GPT-2 124M, train step", bench.folder_with(GPT2), "--train full"
    flags += f" --dtype f32 --max-batch {batch} --max-seq-len {length}"
    run = partial(bench.llmc, bench.compile(folder, flags), "")
    work = {"work": "train", "checkpoint": str(folder), "batch": batch, "length": length}
    jobs = [
        ("pytorch_cpu.py", work | {"lora_rank": lora_rank, "compiled": compiled})
        for compiled in (False, True)
    ]
    figures, limit = race_for_tokens(bench, {LLMC: run}, "train", batch * length, jobs)
    yield Row(name, f"{title}, {batch} x {length}", bench.hardware, figures, limit=limit)


def beside_llama_cpp(bench: Bench, name: str, model: Shape) -> Iterator[Row]:
    """In bf16 and f16, which on most processors is llama.cpp's faster type."""
    artifact = bench.compile(model.preset)
    for phase, prompt, steps in (("decode", 32, 16), ("prefill", 512, 0)):
        work = {"work": phase, "batch": 1, "prompt": prompt, "steps": steps}
        job = ("llama_cpp_cpu.py", {"model": asdict(model), "weight_types": ["f16"]} | work)
        run = partial(bench.llmc, artifact, f"--prompt-len {prompt} --new-tokens {steps + 1}")
        figures, limit = race_for_tokens(bench, {LLMC: run}, phase, steps or prompt, [job])
        title = f"{model.title}, {'decode at batch 1' if steps else f'prefill of {prompt}'}"
        yield Row(f"{name}-{phase}", title, bench.hardware, figures, limit=limit)


def at_long_context(bench: Bench, name: str, context: int) -> Iterator[Row]:
    steps = 32
    prompt = context - steps - 1
    artifact = bench.compile(SMOL.preset, f"--dtype bf16 --max-seq-len {context}")
    run = partial(bench.llmc, artifact, f"--prompt-len {prompt} --new-tokens {steps + 1}")
    work = {"model": asdict(SMOL), "weight_types": ["f16"], "batch": 1, "prompt": prompt}
    for phase, tokens in (("decode", steps), ("prefill", prompt)):
        job = ("llama_cpp_cpu.py", work | {"work": phase, "steps": steps})
        figures, limit = race_for_tokens(bench, {LLMC: run}, phase, tokens, [job])
        title = f"{SMOL.title}, {phase} at a context of {context:,}"
        yield Row(f"{name}-{phase}", title, bench.hardware, figures, limit=limit)


def alone(bench: Bench, name: str, title: str, model: str | Mapping[str, Any]) -> Iterator[Row]:
    """llmc's prefill of a larger model, and the decoding that follows it."""
    prompt = 512
    artifact = bench.compile(model if isinstance(model, str) else bench.folder_with(model))
    flags = f"--prompt-len {prompt} --new-tokens 17"
    reports = [bench.llmc(artifact, flags) for _ in range(bench.rounds)]
    for phase, work in (("decode", "decode at batch 1"), ("prefill", f"prefill of {prompt}")):
        figure = summarize([Sample(report[f"{phase}_tokens_per_s"]) for report in reports])
        yield Row(
            f"{name}-{phase}",
            f"{title}, {work}",
            bench.hardware,
            {LLMC: figure},
            limit=limit_of(phase, reports),
        )


RACES: dict[str, Workload] = {
    "decode": partial(decode, batch=1, prompt=128, steps=64),
    "decode-int8": partial(decode, batch=1, prompt=128, steps=64, quantized=True),
    "batch": partial(decode, batch=16, prompt=32, steps=32),
    "prefill": partial(prefill, prompt=512),
    "long": partial(at_long_context, context=8192),
    "train": partial(train, batch=4, length=128),
    "lora": partial(train, batch=4, length=128, lora_rank=4),
    "start": partial(first_token, prompt=128),
    "qwen3.5": partial(beside_llama_cpp, model=QWEN35),
    "gemma4": partial(beside_llama_cpp, model=GEMMA4),
    "gemma": partial(alone, title="Gemma-2B", model="gemma-2b"),
    "qwen": partial(alone, title="Qwen3-0.6B", model="qwen3-0.6b"),
    "experts": partial(alone, title="8 of 32 experts, 1.3B", model=EXPERTS),
}
