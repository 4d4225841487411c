"""What the checks ask of NVIDIA's driver themselves."""

import ctypes
import time
from dataclasses import dataclass
from typing import Any

from gpu_check.model import (
    GOAL_CAPABILITY,
    GOAL_MEMORY,
    USUAL_ARCHITECTURES,
    CannotCheck,
    Failed,
    capability_of,
)


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int
    memory: int  # Bytes in all, whoever holds them.

    @property
    def is_standin(self) -> bool:
        return self.name == "CUDA stand-in"

    @property
    def suits_goals(self) -> bool:
        is_large = self.capability == GOAL_CAPABILITY and self.memory >= GOAL_MEMORY
        return is_large and not self.is_standin

    def runs(self, architecture: str) -> bool:
        """Code for an older GPU does run, since the driver compiles its PTX."""
        return capability_of(architecture) <= self.capability

    @property
    def usual_architecture(self) -> str:
        return [each for each in USUAL_ARCHITECTURES if self.runs(each)][-1]


def call(function: str, *arguments: Any) -> None:
    if status := getattr(ctypes.CDLL("libcuda.so.1"), function)(*arguments):
        raise Failed(f"{function} returned {status}")


def find_gpu() -> Gpu:
    """Asks the driver that the programs will load about the GPU that they will use."""
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name, memory = ctypes.create_string_buffer(256), ctypes.c_size_t()
    try:
        call("cuInit", 0)
        call("cuDeviceGet", ctypes.byref(device), 0)
        call("cuDeviceGetName", name, len(name), device)
        call("cuDeviceTotalMem_v2", ctypes.byref(memory), device)
        # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR.
        call("cuDeviceGetAttribute", ctypes.byref(major), 75, device)
        call("cuDeviceGetAttribute", ctypes.byref(minor), 76, device)
    except OSError as error:
        raise CannotCheck(f"this host has no NVIDIA driver: {error}") from error
    except Failed as error:
        raise CannotCheck(f"the driver finds no usable GPU: {error}") from error
    gpu = Gpu(name.value.decode(), major.value * 10 + minor.value, memory.value)
    if not gpu.runs(USUAL_ARCHITECTURES[0]):
        raise CannotCheck(f"{gpu.name} is sm_{gpu.capability}; llmc needs {USUAL_ARCHITECTURES[0]}")
    return gpu


def measure_link(byte_count: int) -> dict[str, float]:
    """Bytes a second between pinned host memory and the GPU, one way at a time."""
    size = ctypes.c_size_t(byte_count)
    context, stream, pinned = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    device = ctypes.c_uint64()

    def rate(function: str, destination: Any, source: Any) -> float:
        start = time.perf_counter()
        call(function, destination, source, size, stream)
        call("cuStreamSynchronize", stream)
        return byte_count / (time.perf_counter() - start)

    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    try:
        call("cuCtxSetCurrent", context)
        call("cuStreamCreate", ctypes.byref(stream), 1)  # CU_STREAM_NON_BLOCKING.
        call("cuMemHostAlloc", ctypes.byref(pinned), size, 0)
        call("cuMemAlloc_v2", ctypes.byref(device), size)
        return {
            "in": max(rate("cuMemcpyHtoDAsync_v2", device, pinned) for _ in range(5)),
            "out": max(rate("cuMemcpyDtoHAsync_v2", pinned, device) for _ in range(5)),
        }
    finally:
        # The last release frees the stream and the memory too.
        call("cuDevicePrimaryCtxRelease_v2", 0)
