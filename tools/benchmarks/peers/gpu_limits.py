"""The card's read bandwidth and bf16 matrix rate, on random numbers."""

from typing import Any

import torch
import turns

SIDE = 8192 if turns.ON_GPU else 256


def measure() -> dict[str, Any]:
    def random(*shape: int) -> torch.Tensor:
        return torch.randn(shape, dtype=torch.bfloat16, device=turns.DEVICE)

    tall, vector = random(64 * SIDE, SIDE), random(SIDE)
    left, right = random(SIDE, SIDE), random(SIDE, SIDE)
    return {
        "hardware": torch.cuda.get_device_name() if turns.ON_GPU else "The CPU",
        "read_rate": tall.nbytes / turns.seconds_for(lambda: tall @ vector, 10),
        "matrix_rate": 2 * SIDE**3 / turns.seconds_for(lambda: left @ right.T, 10),
    }


if __name__ == "__main__":
    turns.serve("limits", lambda: None, measure)
