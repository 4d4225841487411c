"""llmc.h, for ctypes."""

import ctypes
import functools
from ctypes import (
    CFUNCTYPE,
    POINTER,
    c_char_p,
    c_float,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any, ClassVar

from ._types import Error

ERROR_MEMORY = 5
FINISH_CANCELLED = 5


class Sized(ctypes.Structure):
    _fields_: ClassVar[list[tuple[str, Any]]] = [("size", c_size_t)]

    def __init__(self, **fields: Any) -> None:
        super().__init__(size=ctypes.sizeof(self), **fields)


OnWarning = CFUNCTYPE(None, c_void_p, c_char_p)


class LoadOptions(Sized):
    _fields_ = [
        ("weights", c_char_p),
        ("adapter", c_char_p),
        ("random_weights", c_int32),
        ("threads", c_int32),
        ("cache_tokens", c_int64),
        ("on_warning", OnWarning),
        ("on_progress", c_void_p),
        ("user", c_void_p),
        ("chat_template", c_char_p),
        ("adapter_names", POINTER(c_char_p)),
        ("adapter_folders", POINTER(c_char_p)),
        ("adapter_count", c_size_t),
        ("speculate", c_char_p),
        ("draft_tokens", c_int64),
    ]


class ModelInfo(Sized):
    _fields_ = [
        ("name", c_char_p),
        ("target", c_char_p),
        ("parameters", c_int64),
        ("vocabulary", c_int64),
        ("max_batch", c_int64),
        ("max_seq_len", c_int64),
        ("rank", c_int32),
        ("ranks", c_int32),
    ]


class Settings(Sized):
    _fields_ = [
        ("max_new_tokens", c_int64),
        ("top_k", c_int64),
        ("num_beams", c_int64),
        ("seed", c_uint64),
        ("temperature", c_float),
        ("top_p", c_float),
        ("min_p", c_float),
        ("repetition_penalty", c_float),
        ("length_penalty", c_float),
        ("early_stopping", c_int32),
        ("stop", POINTER(c_char_p)),
        ("stop_count", c_size_t),
        ("eos_tokens", POINTER(c_int32)),
        ("eos_token_count", c_size_t),
        ("more", c_char_p),
    ]


class Request(Sized):
    _fields_ = [
        ("text", c_char_p),
        ("tokens", POINTER(c_int32)),
        ("token_count", c_size_t),
        ("messages", c_void_p),
        ("message_count", c_size_t),
        ("settings", POINTER(Settings)),
        ("conversation", c_char_p),
        ("completion", c_char_p),
    ]


class Piece(Sized):
    _fields_ = [
        ("request", c_size_t),
        ("tokens", POINTER(c_int32)),
        ("token_count", c_size_t),
        ("text", c_void_p),
        ("text_size", c_size_t),
        ("logprobs", POINTER(c_float)),
        ("logprob_count", c_size_t),
    ]


OnPiece = CFUNCTYPE(c_int, c_void_p, POINTER(Piece))
ShouldCancel = CFUNCTYPE(c_int, c_void_p)


class Callbacks(Sized):
    _fields_ = [("on_piece", OnPiece), ("should_cancel", ShouldCancel), ("user", c_void_p)]


class TokenLogprob(ctypes.Structure):
    _fields_ = [("token", c_int32), ("logprob", c_float)]


class Result(Sized):
    _fields_ = [
        ("finish", c_int),
        ("prompt", POINTER(c_int32)),
        ("prompt_count", c_size_t),
        ("tokens", POINTER(c_int32)),
        ("token_count", c_size_t),
        ("text", c_void_p),
        ("text_size", c_size_t),
        ("logprobs", POINTER(c_float)),
        ("logprob_count", c_size_t),
        ("cached_count", c_size_t),
        ("top_logprobs", POINTER(TokenLogprob)),
        ("top_logprob_count", c_size_t),
        ("message", c_char_p),
    ]


_RUN = (c_void_p, c_void_p, POINTER(Request), c_size_t, POINTER(Callbacks), POINTER(c_void_p))
# The result's type, then the arguments'.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "llmc_detokenize": (c_void_p, c_void_p, POINTER(c_int32), c_size_t, POINTER(c_void_p)),
    "llmc_error_free": (None, c_void_p),
    "llmc_error_kind_of": (c_int, c_void_p),
    "llmc_error_message": (c_char_p, c_void_p),
    "llmc_generate": _RUN,
    "llmc_model_free": (None, c_void_p),
    "llmc_model_info_of": (POINTER(ModelInfo), c_void_p),
    "llmc_model_load": (c_void_p, c_char_p, POINTER(LoadOptions), POINTER(c_void_p)),
    "llmc_results_at": (POINTER(Result), c_void_p, c_size_t),
    "llmc_results_free": (None, c_void_p),
    "llmc_score": _RUN,
    "llmc_settings_defaults": (c_void_p, c_void_p, POINTER(Settings)),
    "llmc_tokenize": (c_void_p, c_void_p, POINTER(Request), POINTER(c_void_p)),
}


@functools.cache
def load() -> ctypes.CDLL:
    library = ctypes.CDLL(str(Path(__file__).parent / "native/lib/libllmc_runtime.so.1"))
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


def check(error: int | None) -> None:
    """Raises and frees what a function returned, if it is an error."""
    if error:
        kind = MemoryError if load().llmc_error_kind_of(error) == ERROR_MEMORY else Error
        message = load().llmc_error_message(error).decode(errors="replace")
        load().llmc_error_free(error)
        raise kind(message)
