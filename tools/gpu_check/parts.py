"""Every check, in parts that each take under 8 minutes on an H100, the most valuable first."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from gpu_check import shapes
from gpu_check.gtest import GoogleTests
from gpu_check.mixed_requests import MixedRequests
from gpu_check.model import HOPPER, USUAL_ARCHITECTURES, CannotCheck, Check, Part
from gpu_check.parity import Case, CpuParity, Parity
from gpu_check.placement import Offloaded, OffloadedModelTrains, OffloadedStep
from gpu_check.ranks import RanksParity
from gpu_check.real_size import RealSizeServing, RealSizeTraining
from gpu_check.rows import Rows
from gpu_check.sanitizer import SanitizedModels, SanitizedTests
from gpu_check.speculation import Speculation
from gpu_check.speed import SAMPLING, Speed, StepTimeRatio, Workload
from gpu_check.training import AdaptedExperts, TrainingCase, TrainingParity
from gpu_check.tuning import Tuning

Sized = TypeVar("Sized", Workload, Offloaded)

# Of the read bandwidth. docs/performance.md has the targets, which no check enforces.
DECODE_PASS_MARK = 0.85

KERNEL_TESTS = GoogleTests("kernel tests", "test/bin/llmc_kernel_tests", "*/Cuda")
DEVICE_TESTS = "test/bin/llmc_cuda_device_tests"
# They read the whole device's free memory, which any other process would change.
MEMORY_TESTS = "CudaMemory.*"

FAMILIES = [
    Case(fixture)
    for fixture in (
        *("gpt2", "llama", "mistral", "qwen2", "qwen3"),
        *("gemma", "gemma2", "mixtral", "qwen3-moe"),
        *("qwen3.5", "gpt-oss", "deepseek-v3", "gemma4", "glm4-moe", "lfm2"),
    )
]
# Tensor cores serve only these types.
HALF_PRECISION = [
    Case("llama-yarn-head64", "bf16"),
    Case("qwen3-head128", "f16"),
    Case("gemma-head256", "bf16"),
    Case("qwen3-moe", "bf16"),
]
GENERATED_KERNELS = [
    Case("llama", flags=("--no-fusion",)),
    Case("parallel-block", module="models/examples/parallel-block.mlir"),
]
INT8 = [
    Case("gpt2", quantize="int8"),
    Case("qwen2", "bf16", quantize="int8"),
    Case("qwen3-moe", "bf16", quantize="int8"),
]
FP8 = [Case("llama", quantize="fp8"), Case("qwen3-moe", "bf16", quantize="fp8")]
INT4 = [
    Case("qwen3-head128", quantize="int4"),
    Case("qwen3-moe", "bf16", quantize="int4"),
    Case("llama-yarn-head64", "f16", quantize="int4"),
]
INT8_CACHE = [Case("llama", "bf16", cache="int8")]
SPECULATING = [
    *(Case(fixture) for fixture in ("llama", "qwen3-moe", "qwen3.5")),
    *HALF_PRECISION,
    *INT8_CACHE,
]
HALF_PRECISION_TRAINING = [TrainingCase("full", "llama-yarn-head64", "bf16")]
TRAINING = [
    TrainingCase("full", "gpt2"),
    TrainingCase("lora", "llama"),
    TrainingCase("full", "qwen3-moe"),
    AdaptedExperts("lora", "mixtral"),
    *HALF_PRECISION_TRAINING,
]
IN_USE = ("--placement", "cpu")
OFFLOADED_TRAINING = [
    TrainingCase("full", "gpt2", flags=(*IN_USE, "--offloaded-update", "host")),
    TrainingCase("full", "gpt2", flags=(*IN_USE, "--offloaded-update", "device")),
    TrainingCase("lora", "llama", flags=(*IN_USE, "--recompute", "full")),
    TrainingCase(
        "full", "llama-yarn-head64", "bf16", ("--placement", "const", "--device-memory", "1MiB")
    ),
]

LARGE = Workload("llama-3.1-8b", batch=1, prompt_length=128, new_tokens=128)
SMALL = replace(LARGE, preset="llama-3.2-1b")
CROWD = Workload("llama-3.2-1b", 240, 128, 2048, max_batch=240, max_length=2176, sampling=SAMPLING)


def sized(real: Sized, rehearsal: bool) -> Sized:
    return real.shrunk() if rehearsal else real


def main_job(rehearsal: bool) -> list[Check]:
    serving = RealSizeServing("llama-3.2-1b at real size", "llama", shapes.LLAMA_1B)
    full = RealSizeTraining("gpt2 train step at real size", "gpt2", shapes.GPT2_124M, 32, 1024)
    lora = RealSizeTraining(
        "llama-3.2-1b LoRA step at real size", "lora", shapes.LLAMA_1B, 4, 2048, 8
    )
    if rehearsal:
        serving = replace(serving, config=shapes.WIDE_LLAMA, long_prompt=2100, batch_slots=2)
        full = replace(full, config=shapes.WIDE_GPT2, batch=32, length=64)
        lora = replace(lora, config=shapes.WIDE_LLAMA, batch=32, length=64)
    return [
        # These two take seconds, and tell a fault in a kernel from one that needs a real size.
        *(Parity(f"parity in 16 bits, {each}", each, HALF_PRECISION) for each in ("sm_90", HOPPER)),
        Speed("bench llama-3.1-8b, batch 1", sized(LARGE, rehearsal), DECODE_PASS_MARK),
        serving,
        full,
        lora,
    ]


def test_programs() -> list[Check]:
    return [
        KERNEL_TESTS,
        GoogleTests("device tests", DEVICE_TESTS, f"-{MEMORY_TESTS}"),
        GoogleTests("device memory tests", DEVICE_TESTS, MEMORY_TESTS, processes=1),
    ]


def tiny_models() -> list[Check]:
    return [
        *(
            Parity(f"{title}, {architecture}", architecture, cases)
            for architecture in reversed(USUAL_ARCHITECTURES)
            for title, cases in (
                ("parity in f32", FAMILIES),
                ("parity of generated code", GENERATED_KERNELS),
                ("parity in int8", INT8),
                ("parity with an int8 cache", INT8_CACHE),
            )
        ),
        *(CpuParity(f"parity in int4, {each}", each, INT4) for each in USUAL_ARCHITECTURES),
        Parity("parity in 16 bits, sm_80", "sm_80", HALF_PRECISION),
        Parity("parity in fp8, sm_90", "sm_90", FP8),
        Speculation("speculation, sm_90", "sm_90", SPECULATING),
        MixedRequests("mixed requests, sm_90", "sm_90"),
        *(TrainingParity(f"training, {each}", each, TRAINING) for each in USUAL_ARCHITECTURES),
        TrainingParity(f"training, {HOPPER}", HOPPER, HALF_PRECISION_TRAINING),
        TrainingParity("offloaded training", "sm_90", OFFLOADED_TRAINING),
        RanksParity(
            "two NCCL ranks",
            Case("llama", flags=("--mesh", "model=2")),
            TrainingCase("full", "gpt2", flags=("--mesh", "batch=2", "--layout", "fsdp")),
        ),
        RanksParity(
            "two stages",
            Case("llama", flags=("--mesh", "stage=2")),
            TrainingCase("full", "gpt2", flags=("--mesh", "stage=2")),
        ),
        RanksParity(
            "two ranks of experts",
            Case("mixtral", flags=("--mesh", "expert=2")),
            TrainingCase("full", "qwen3-moe", flags=("--mesh", "expert=2")),
        ),
    ]


def settings(rehearsal: bool) -> list[Check]:
    large, small, crowd, sampling, short = (
        sized(each, rehearsal)
        for each in (
            *(LARGE, SMALL, CROWD),
            *(replace(LARGE, sampling=SAMPLING), replace(SMALL, max_length=256)),
        )
    )
    tuning = Tuning("tune llama-3.2-1b", "llama-3.2-1b", "--max-batch 64")
    if rehearsal:
        tuning = replace(tuning, source=shapes.SMALL_LLAMA, limits="--max-batch 2 --max-seq-len 16")
    return [
        Speed("bench llama-3.2-1b, batch 240", crowd),
        StepTimeRatio("bench sampling against greedy", large, sampling, 1.03),
        StepTimeRatio("bench 8,192 positions against 256", short, small, 1.05),
        tuning,
    ]


def offloading(rehearsal: bool) -> list[Check]:
    four = sized(Offloaded("gpt2_4b", shapes.gpt2(64, 2304, 16)), rehearsal)
    six = sized(Offloaded("gpt2_6b", shapes.gpt2(30, 4096, 16)), rehearsal)
    return [
        OffloadedStep("offloaded step of gpt2_4b", four, goal=1.25),
        OffloadedModelTrains("offloaded step of gpt2_6b", six),
    ]


def sanitized_models(tool: str) -> list[Check]:
    return [
        SanitizedModels(f"{tool}, models, {architecture}", tool, architecture, cases)
        for architecture, cases in (
            ("sm_90", HALF_PRECISION + GENERATED_KERNELS + INT4 + INT8_CACHE),
            (HOPPER, HALF_PRECISION),
            ("sm_80", HALF_PRECISION),
        )
    ]


def all_parts(rehearsal: bool) -> list[Part]:
    """A rehearsal has the same checks, at sizes that the stand-in can run."""
    memcheck = SanitizedTests("memcheck, kernel tests", "memcheck", KERNEL_TESTS)
    serving = ("decode-8b", "decode-1b", "batch-8b", "prefill-8b")
    quantized = ("decode-8b-int8", "decode-8b-fp8", "decode-8b-int4")
    others = ("decode-gemma", "decode-qwen", "decode-experts")
    return [
        Part("main", main_job(rehearsal), is_required=True),
        Part("kernels", test_programs()),
        Part("models", tiny_models()),
        Part("bench-serving", [Rows(serving, {"decode-8b": DECODE_PASS_MARK})]),
        Part("bench-training", [Rows(["train-gpt2", "lora-gemma"])]),
        Part("bench-traffic", [Rows(["start-1b"]), Rows(["mixed-8b"]), Rows(["drafts-8b"])]),
        Part("memcheck", [*sanitized_models("memcheck"), memcheck]),
        Part("racecheck", sanitized_models("racecheck")),
        Part("bench-models", [Rows((*quantized, *others))]),
        Part("settings", settings(rehearsal)),
        Part("offload", offloading(rehearsal)),
    ]


def select_parts(names: Sequence[str], texts: Sequence[str], rehearsal: bool) -> list[Part]:
    """The parts named, in that order, with only the checks that have one of `texts`."""
    known = {part.name: part for part in all_parts(rehearsal)}
    if unknown := [name for name in names if name not in known]:
        raise CannotCheck(f"there is no part {unknown[0]}. There are: {', '.join(known)}")
    parts = [known[name] for name in dict.fromkeys(names or known)]
    checks = [check.name for part in parts for check in part.checks]
    for text in texts:
        if not any(text in check for check in checks):
            raise CannotCheck(f"no check has {text!r} in its name. There are: {'; '.join(checks)}")
    chosen = [name for name in checks if not texts or any(text in name for text in texts)]
    return keep_checks(parts, chosen)


def keep_checks(parts: Sequence[Part], names: Sequence[str]) -> list[Part]:
    kept = (
        replace(part, checks=[each for each in part.checks if each.name in names]) for part in parts
    )
    return [part for part in kept if part.checks]
