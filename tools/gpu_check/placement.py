"""A model that is larger than its budget: its step time beside the least that is possible."""

import ctypes
import time
from dataclasses import dataclass
from typing import Any

from gpu_check.host import LLMC_RUN, Host
from gpu_check.model import Artifact, Check, Failed, Outcome, Skipped, Verdict

BUDGET = 2 << 30
STEP = (
    "--random-weights --train full --dtype bf16 --recompute full --max-batch 32 --max-seq-len 1024"
)
CAPABILITY = 90


def offloaded(preset: str) -> Artifact:
    flags = f"{STEP} --placement const --device-memory {BUDGET}B"
    return Artifact(f"{preset}-offloaded", preset, CAPABILITY, tuple(flags.split()))


def bench(host: Host, artifact: Artifact) -> dict[str, Any]:
    if host.gpu.capability < CAPABILITY:
        raise Skipped(f"the GPU is sm_{host.gpu.capability}")
    return host.bench(artifact.path)


def measure_link() -> dict[str, float]:
    """Bytes a second between pinned host memory and the GPU, one way at a time."""
    driver = ctypes.CDLL("libcuda.so.1")

    def call(function: str, *arguments: Any) -> None:
        if status := getattr(driver, function)(*arguments):
            raise Failed(f"{function} returned {status}")

    def rate(function: str, destination: Any, source: Any) -> float:
        start = time.perf_counter()
        call(function, destination, source, size)
        return size.value / (time.perf_counter() - start)

    size = ctypes.c_size_t(1 << 29)
    context, pinned, device = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_uint64()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    try:
        call("cuCtxSetCurrent", context)
        call("cuMemHostAlloc", ctypes.byref(pinned), size, 0)
        call("cuMemAlloc_v2", ctypes.byref(device), size)
        return {
            "in": max(rate("cuMemcpyHtoD_v2", device, pinned) for _ in range(5)),
            "out": max(rate("cuMemcpyDtoH_v2", pinned, device) for _ in range(5)),
        }
    finally:
        # The last release frees the memory too.
        call("cuDevicePrimaryCtxRelease_v2", 0)


@dataclass
class OffloadedStep(Check):
    """gpt2_4b. No step can beat the slowest of its compute, its copies and its update."""

    name: str
    goal: float
    time_share: float = 0.3

    PARAMETERS = 4_196_936_448
    DEPTH = 64
    # Whole, it does not fit an H100. Its layers are equal, so two depths give its compute time.
    DEPTHS = (1, 32)

    def __post_init__(self) -> None:
        self.built_files = [LLMC_RUN]
        self.artifacts = [offloaded("gpt2_4b"), *map(self.resident, self.DEPTHS)]

    def resident(self, depth: int) -> Artifact:
        name = f"gpt2_4b-depth-{depth}"
        config = f"tools/gpu_check/configs/{name}.json"
        return Artifact(name, config, CAPABILITY, tuple(STEP.split()))

    def compute_ms(self, host: Host) -> float:
        few, many = self.DEPTHS
        short, long = (
            float(bench(host, self.resident(depth))["forward_backward_ms"]) for depth in self.DEPTHS
        )
        return long + (long - short) / (many - few) * (self.DEPTH - many)

    def link_ms(self, rates: dict[str, float]) -> float:
        """Weights in bf16 come in for each pass and f32 gradients go out, less what can stay."""
        weights, gradients = 2 * self.PARAMETERS - BUDGET, 4 * self.PARAMETERS - BUDGET
        return 1000 * max(2 * weights / rates["in"], gradients / rates["out"])

    def run(self, host: Host) -> Outcome:
        figures = bench(host, offloaded("gpt2_4b"))
        rates = measure_link()
        terms = {
            "compute": self.compute_ms(host),
            "link": self.link_ms(rates),
            "update": figures["update_alone_ms"],
        }
        step = figures["train_step_ms"]
        ratio = step / max(terms.values())
        floors = ", ".join(f"{name} {value:,.0f}" for name, value in terms.items())
        return Outcome(
            Verdict.PASSED if ratio <= self.goal else Verdict.BELOW_GOAL,
            f"{step:,.0f} ms, {ratio:.2f} times the floor ({floors}); the goal is {self.goal}",
            figures | {"floor_ms": terms, "link_bytes_per_s": rates},
        )


@dataclass
class OffloadedModelTrains(Check):
    name: str
    preset: str
    time_share: float = 0.3

    def __post_init__(self) -> None:
        self.built_files = [LLMC_RUN]
        self.artifacts = [offloaded(self.preset)]

    def run(self, host: Host) -> Outcome:
        figures = bench(host, offloaded(self.preset))
        memory = f"{figures['peak_rss_bytes'] / 2**30:.1f} GiB of host memory"
        return Outcome(Verdict.PASSED, f"{figures['train_step_ms']:,.0f} ms in {memory}", figures)
