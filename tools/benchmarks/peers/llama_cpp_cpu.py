"""A model with random weights in llama.cpp, through its C interface.

It tries each of the given weight types with and without flash attention, and keeps the fastest.
"""

import ctypes
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import llama_cpp
import numpy as np
import protocol
from random_gguf import write_model

JOB = SimpleNamespace(**protocol.settings())
MODEL = SimpleNamespace(**JOB.model)
SILENCE = llama_cpp.llama_log_callback(lambda *_: None)


class Session:
    def __init__(self, path: Path, flash_attention: bool) -> None:
        loading = llama_cpp.llama_model_default_params()
        self.model = llama_cpp.llama_model_load_from_file(bytes(path), loading)
        options = llama_cpp.llama_context_default_params()
        options.n_ctx = JOB.batch * (JOB.prompt + JOB.steps)
        options.n_batch = JOB.batch * JOB.prompt
        options.n_seq_max = JOB.batch
        options.n_threads = options.n_threads_batch = JOB.threads
        options.flash_attn_type = int(flash_attention)
        self.context = self.model and llama_cpp.llama_init_from_model(self.model, options)
        if not self.context:
            raise RuntimeError(f"llama.cpp cannot load {path}")
        self.batch = llama_cpp.llama_batch_init(options.n_batch, 0, 1)
        self.after_prompt: list[list[int]] = []

    def close(self) -> None:
        llama_cpp.llama_batch_free(self.batch)
        llama_cpp.llama_free(self.context)
        llama_cpp.llama_model_free(self.model)

    def forget(self, position: int) -> bool:
        """Fails if the model has recurrent state."""
        memory = llama_cpp.llama_get_memory(self.context)
        return bool(llama_cpp.llama_memory_seq_rm(memory, -1, position, -1))

    def step(self, sequences: Sequence[Sequence[int]], position: int) -> list[list[int]]:
        """Feeds each sequence's tokens, and returns its likeliest next one."""
        batch, row, last_rows = self.batch, 0, []
        for sequence, tokens in enumerate(sequences):
            for index, token in enumerate(tokens):
                batch.token[row], batch.pos[row] = token, position + index
                batch.n_seq_id[row], batch.seq_id[row][0] = 1, sequence
                batch.logits[row] = index == len(tokens) - 1
                row += 1
            last_rows.append(row - 1)
        batch.n_tokens = row
        if status := llama_cpp.llama_decode(self.context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        row_type = ctypes.POINTER(ctypes.c_float * MODEL.vocabulary)
        rows = (llama_cpp.llama_get_logits_ith(self.context, row) for row in last_rows)
        return [[int(np.argmax(ctypes.cast(row, row_type).contents))] for row in rows]

    def prefill(self) -> dict[str, Any]:
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self.context), False)
        start = time.perf_counter()
        self.after_prompt = self.step([range(JOB.prompt)] * JOB.batch, 0)
        return {"seconds": time.perf_counter() - start}

    def decode(self) -> dict[str, Any]:
        if not self.after_prompt or not self.forget(JOB.prompt):
            self.prefill()
        tokens = self.after_prompt
        start = time.perf_counter()
        for position in range(JOB.prompt, JOB.prompt + JOB.steps):
            tokens = self.step(tokens, position)
        return {"seconds": time.perf_counter() - start}


def first_token(path: Path, flash_attention: bool) -> dict[str, Any]:
    start = time.perf_counter()
    session = Session(path, flash_attention)
    session.prefill()
    seconds = time.perf_counter() - start
    session.close()
    return {"seconds": seconds}


def warm_up() -> tuple[str, protocol.Measure]:
    llama_cpp.llama_log_set(SILENCE, None)
    llama_cpp.llama_backend_init()
    candidates: dict[str, protocol.Measure] = {}
    for weight_type in JOB.weight_types:
        path = Path(JOB.scratch) / f"{MODEL.preset}-{weight_type}.gguf"
        if not path.exists():
            write_model(path, MODEL, weight_type)
        for flash in (True, False):
            name = f"llama.cpp, {weight_type}{', flash attention' if flash else ''}"
            if JOB.work == "first_token":
                candidates[name] = partial(first_token, path, flash)
            else:
                candidates[name] = getattr(Session(path, flash), JOB.work)
    return protocol.fastest(candidates)


if __name__ == "__main__":
    protocol.serve(warm_up)
