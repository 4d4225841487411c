"""How GPU peers share the card. Between measurements each should hold little of its memory."""

import fcntl
import gc
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import protocol
import torch
from torch._inductor.runtime.benchmarking import benchmarker

DEVICE = protocol.settings()["device"]
ON_GPU = DEVICE == "cuda"  # Only a rehearsal is not.


@contextmanager
def gpu_to_itself() -> Iterator[None]:
    """Among the peers, which warm up side by side."""
    with Path(__file__).open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def tune_undisturbed() -> None:
    """Otherwise torch.compile would choose its kernels by the other peers' noise."""
    time_kernel = benchmarker.benchmark_gpu

    def time_kernel_alone(*arguments: Any, **options: Any) -> Any:
        with gpu_to_itself():
            return time_kernel(*arguments, **options)

    benchmarker.benchmark_gpu = time_kernel_alone


def as_graph(step: Callable[[], None]) -> Callable[[], None]:
    step()
    if not ON_GPU:
        return step
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def seconds_for(work: Callable[[], object], repeats: int) -> float:
    """The mean, after as many runs to warm up."""
    for _ in range(repeats):
        work()
    if not ON_GPU:
        return timeit.timeit(work, number=repeats) / repeats
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(repeats):
        work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000 / repeats


def serve(name: str, warm_up: Callable[[], object], measure: Callable[[], dict[str, Any]]) -> None:
    def free_memory() -> None:
        gc.collect()
        torch.cuda.empty_cache()

    def measure_and_free() -> dict[str, Any]:
        figures = measure()
        free_memory()
        return figures

    def start() -> tuple[str, protocol.Measure]:
        tune_undisturbed()
        warm_up()
        free_memory()
        return name, measure_and_free

    protocol.serve(start)


def pytorch_name(manner: str) -> str:
    return f"PyTorch {'.'.join(torch.__version__.split('.')[:2])} {manner}"
