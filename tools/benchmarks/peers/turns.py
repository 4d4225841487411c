"""How a GPU peer talks to tools/benchmarks/gpu.py.

Its one argument is JSON. It prints its name once it is warm, and then a measurement for each line
of input. Between measurements it should hold little of the GPU's memory.
"""

import fcntl
import gc
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch._inductor.runtime.benchmarking import benchmarker


def settings() -> dict[str, Any]:
    given: dict[str, Any] = json.loads(sys.argv[1])
    return given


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


def seconds_for(work: Callable[[], object], repeats: int) -> float:
    """The mean, after as many runs to warm up."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for _ in range(repeats):
        work()
    start.record()
    for _ in range(repeats):
        work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000 / repeats


def serve(name: str, warm_up: Callable[[], object], measure: Callable[[], dict[str, Any]]) -> None:
    # Whatever the libraries print goes to stderr.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def answer(figures: dict[str, Any]) -> None:
        gc.collect()
        torch.cuda.empty_cache()
        print(json.dumps(figures), file=answers, flush=True)

    tune_undisturbed()
    warm_up()
    answer({"name": name})
    for _ in sys.stdin:
        answer(measure())


def pytorch_name(manner: str) -> str:
    return f"PyTorch {'.'.join(torch.__version__.split('.')[:2])} {manner}"
