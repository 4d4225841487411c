"""Compiles transformer language models ahead of time, and runs them."""

from importlib.metadata import version

from ._compiler import compile, flops
from ._model import Model
from ._types import Completion, Error, Message, ModelInfo, Piece, Prompt, Score, Settings

__version__ = version("llmc")
__all__ = [
    "Completion",
    "Error",
    "Message",
    "Model",
    "ModelInfo",
    "Piece",
    "Prompt",
    "Score",
    "Settings",
    "compile",
    "flops",
]
