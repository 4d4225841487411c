"""Every check, in the order in which they run. To add one, add it to CHECKS."""

from collections.abc import Sequence
from dataclasses import replace

from gpu_check.benchmark import SAMPLING, Benchmark, StepTimeRatio, Workload
from gpu_check.gtest import GoogleTests
from gpu_check.model import CAPABILITIES, CannotCheck, Check
from gpu_check.parity import Case, Parity
from gpu_check.placement import OffloadedModelTrains, OffloadedStep
from gpu_check.ranks import RanksParity
from gpu_check.sanitizer import SanitizedModels, SanitizedTests
from gpu_check.training import TrainingCase, TrainingParity, TrainingSpeed
from gpu_check.tuning import Tuning

KERNEL_TESTS = GoogleTests("kernel tests", "test/bin/llmc_kernel_tests", "*/Cuda")

FAMILIES = [
    Case(fixture)
    for fixture in (
        *("gpt2", "llama", "mistral", "qwen2", "qwen3"),
        *("gemma", "gemma2", "mixtral", "qwen3-moe"),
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
TRAINING = [
    TrainingCase("full", "gpt2"),
    TrainingCase("lora", "llama"),
    TrainingCase("full", "qwen3-moe"),
    TrainingCase("full", "llama-yarn-head64", "bf16"),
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

CHECKS: list[Check] = [
    KERNEL_TESTS,
    GoogleTests("device tests", "test/bin/llmc_cuda_device_tests"),
    *(
        Parity(f"{title}, sm_{capability}", capability, cases)
        for capability in CAPABILITIES
        for title, cases in (
            ("parity in f32", FAMILIES),
            ("parity in 16 bits", HALF_PRECISION),
            ("parity of generated code", GENERATED_KERNELS),
            ("parity in int8", INT8),
        )
    ),
    Parity("parity in fp8, sm_90", 90, FP8),
    *(TrainingParity(f"training, sm_{each}", each, TRAINING) for each in CAPABILITIES),
    RanksParity(
        "two NCCL ranks",
        Case("llama", flags=("--mesh", "model=2")),
        TrainingCase("full", "gpt2", flags=("--mesh", "batch=2", "--layout", "fsdp")),
    ),
    TrainingParity("offloaded training", 90, OFFLOADED_TRAINING),
    Benchmark("bench llama-3.1-8b, batch 1", LARGE, goal=0.8),
    Benchmark("bench llama-3.1-8b, batch 64", Workload("llama-3.1-8b", 64, 960, 64)),
    Benchmark("bench llama-3.2-1b, batch 1", SMALL),
    Benchmark(
        "bench llama-3.2-1b, batch 240",
        Workload("llama-3.2-1b", 240, 128, 2048, max_batch=240, max_length=2176, sampling=SAMPLING),
    ),
    StepTimeRatio("bench sampling against greedy", LARGE, replace(LARGE, sampling=SAMPLING), 1.03),
    StepTimeRatio("bench 8,192 positions against 256", replace(SMALL, max_length=256), SMALL, 1.05),
    Tuning("tune llama-3.2-1b", "llama-3.2-1b"),
    # These are last because their time is the hardest to foresee.
    TrainingSpeed("train step of gpt2", batch=32, length=1024),
    OffloadedStep("offloaded step of gpt2_4b", goal=1.25),
    OffloadedModelTrains("offloaded step of gpt2_6b", "gpt2_6b"),
    SanitizedTests("memcheck, kernel tests", "memcheck", KERNEL_TESTS),
    SanitizedModels("memcheck, models", "memcheck", HALF_PRECISION + GENERATED_KERNELS),
    SanitizedModels("racecheck, models", "racecheck", HALF_PRECISION + GENERATED_KERNELS),
]


def select_checks(texts: Sequence[str] | None) -> list[Check]:
    for text in texts or ():
        if not any(text in check.name for check in CHECKS):
            names = "; ".join(check.name for check in CHECKS)
            raise CannotCheck(f"no check has {text!r} in its name. There are: {names}")
    return [check for check in CHECKS if not texts or any(text in check.name for text in texts)]
