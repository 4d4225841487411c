"""Compiles transformer language models ahead of time, and runs them."""

from importlib.metadata import version

from ._compiler import compile, flops
from ._model import Model
from ._training import merge, train
from ._types import (
    Completion,
    Conversation,
    Error,
    Message,
    ModelInfo,
    Piece,
    Prompt,
    Score,
    Settings,
    Step,
)

__version__ = version("llmc")
__all__ = [
    "Completion",
    "Conversation",
    "Error",
    "Message",
    "Model",
    "ModelInfo",
    "Piece",
    "Prompt",
    "Score",
    "Settings",
    "Step",
    "compile",
    "flops",
    "merge",
    "train",
]
