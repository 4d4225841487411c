"""A loaded artifact."""

import ctypes
import json
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self, TypeVar, Unpack

from . import _library as c
from ._call import Call
from ._requests import apply_settings, c_string, integer, request_of
from ._types import Completion, Error, ModelInfo, PathLike, Piece, Prompt, Score, Settings

Answer = TypeVar("Answer")
_FINISH_REASONS: dict[int, Any] = {1: "eos", 2: "stop", 3: "length"}


class Model:
    """Any thread may use it. Calls are batched together, and do not hold the GIL.

    An artifact is executable code: load only those that you trust.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        weights: PathLike | None = None,
        adapter: PathLike | None = None,
        adapters: Mapping[str, PathLike] | None = None,
        random_weights: bool = False,
        threads: int | None = None,
        cache_tokens: int | None = None,
        chat_template: PathLike | None = None,
        speculate: PathLike | None = None,
        draft_tokens: int | None = None,
    ) -> None:
        heard: list[bytes] = []
        named = adapters or {}
        strings = ctypes.c_char_p * len(named)
        options = c.LoadOptions(
            weights=_path(weights),
            adapter=_path(adapter),
            random_weights=bool(random_weights),
            threads=integer("threads", threads or 0),
            cache_tokens=integer("cache_tokens", cache_tokens or 0),
            on_warning=c.OnWarning(lambda _, message: heard.append(message)),
            chat_template=_path(chat_template),
            adapter_names=strings(*map(_path, named)),
            adapter_folders=strings(*map(_path, named.values())),
            adapter_count=len(named),
            speculate=_path(speculate),
            draft_tokens=integer("draft_tokens", draft_tokens or 0),
        )
        self._handle = ctypes.c_void_p()
        c.check(c.load().llmc_model_load(_path(path), options, self._handle))
        self._calls = 0  # The handle is freed only when there are none.
        self._closed = False
        self._changed = threading.Condition()
        self._process = os.getpid()
        self._free = weakref.finalize(self, _free_in, self._process, self._handle)
        self._free.atexit = False  # A stream that was left open may still be running then.
        for message in heard:
            warnings.warn(message.decode(errors="replace"), stacklevel=2)

        about = c.load().llmc_model_info_of(self._handle).contents
        self.info = ModelInfo(
            name=about.name.decode(errors="replace"),
            target=about.target.decode(),
            parameters=about.parameters,
            vocabulary=about.vocabulary,
            max_batch=about.max_batch,
            max_seq_len=about.max_seq_len,
            rank=about.rank,
            ranks=about.ranks,
        )

    def close(self) -> None:
        """Frees the model's memory, once the running calls have ended."""
        if self._process == os.getpid():
            with self._changed:
                self._closed = True
                self._changed.wait_for(lambda: self._calls == 0)
                self._free()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def generate(self, prompt: Prompt, **settings: Unpack[Settings]) -> Completion:
        self._require_one_rank("generate")
        return self.generate_batch([prompt], **settings)[0]

    def generate_batch(
        self, prompts: Iterable[Prompt], **settings: Unpack[Settings]
    ) -> list[Completion]:
        """Batches any number of prompts continuously, and answers them in order."""
        return self._start(c.load().llmc_generate, prompts, settings, _completion).outcome()

    def stream(self, prompt: Prompt, **settings: Unpack[Settings]) -> Generator[Piece, None, None]:
        """Yields the answer as it is made. Closing or dropping the generator cancels it."""
        call = self._start(c.load().llmc_generate, [prompt], settings, _completion, streams=True)
        yield from call.pieces()

    def score(
        self, prompt: Prompt, completion: str | None = None, **settings: Unpack[Settings]
    ) -> Score:
        """With a completion, only its tokens are scored. Of the settings, those of adapters and
        prefixes count."""
        self._require_one_rank("score")
        return self.score_batch([prompt], [completion], **settings)[0]

    def score_batch(
        self,
        prompts: Iterable[Prompt],
        completions: Iterable[str | None] | None = None,
        **settings: Unpack[Settings],
    ) -> list[Score]:
        call = self._start(c.load().llmc_score, prompts, settings, _score, completions=completions)
        return call.outcome()

    def tokenize(self, prompt: Prompt) -> list[int]:
        """The ids that `generate` would read."""
        return self._ask(c.load().llmc_tokenize, request_of(prompt)).prompt_tokens

    def detokenize(self, tokens: Iterable[int]) -> str:
        """Special tokens are spelled out."""
        request = request_of(list(tokens))
        return self._ask(c.load().llmc_detokenize, request.tokens, request.token_count).text or ""

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        with self._changed:
            if self._closed:
                raise Error("the model is closed")
            self._calls += 1
        try:
            yield
        finally:
            with self._changed:
                self._calls -= 1
                self._changed.notify_all()

    def _require_own_process(self) -> None:
        if self._process != os.getpid():
            raise Error("a model does not survive fork; load it in the child")

    def _ask(self, function: Callable[..., int | None], *given: Any) -> Completion:
        self._require_own_process()
        results = ctypes.c_void_p()
        with self._in_use():
            c.check(function(self._handle, *given, results))
        try:
            return _completion(c.load().llmc_results_at(results, 0).contents)
        finally:
            c.load().llmc_results_free(results)

    def _require_one_rank(self, method: str) -> None:
        if self.info.ranks > 1:
            raise Error(f"only rank 0 of a sharded model gets answers, so call {method}_batch")

    def _start(
        self,
        function: Callable[..., int | None],
        prompts: Iterable[Prompt],
        changes: Settings,
        read: Callable[[c.Result], Answer],
        streams: bool = False,
        completions: Iterable[str | None] | None = None,
    ) -> Call[list[Answer]]:
        self._require_own_process()
        if isinstance(prompts, str | Mapping):
            raise TypeError(f"expected a list of prompts, not one {type(prompts).__name__}")
        if isinstance(completions, str):
            raise TypeError("expected a list of completions, not one str")
        if completions is None:
            requests = [request_of(prompt) for prompt in prompts]
        else:
            requests = [request_of(*pair) for pair in zip(prompts, completions, strict=True)]

        def run(callbacks: c.Callbacks) -> list[Answer]:
            library, settings, results = c.load(), c.Settings(), ctypes.c_void_p()
            with self._in_use():
                c.check(library.llmc_settings_defaults(self._handle, settings))
                apply_settings(settings, changes)
                for request in requests:
                    request.settings = ctypes.pointer(settings)
                array = (c.Request * len(requests))(*requests)
                c.check(function(self._handle, array, len(array), callbacks, results))
            try:
                found = (library.llmc_results_at(results, place) for place in range(len(array)))
                done = (result.contents for result in found if result)
                return [read(result) for result in done if result.finish != c.FINISH_CANCELLED]
            finally:
                library.llmc_results_free(results)

        return Call(run, streams)


def _free_in(process: int, handle: ctypes.c_void_p) -> None:
    # A forked child has the model's memory but not its threads, which freeing would wait for.
    if process == os.getpid():
        c.load().llmc_model_free(handle)


def _path(path: PathLike | None) -> bytes | None:
    return None if path is None else c_string("the path", os.fsencode(path))


def _top_logprobs(result: c.Result) -> list[dict[int, float]]:
    listed = result.top_logprobs[: result.top_logprob_count]
    width = len(listed) // max(result.logprob_count, 1)
    rows = (listed[first : first + width] for first in range(0, len(listed), max(width, 1)))
    return [{each.token: each.logprob for each in row if each.token >= 0} for row in rows]


def _completion(result: c.Result) -> Completion:
    return Completion(
        prompt_tokens=result.prompt[: result.prompt_count],
        tokens=result.tokens[: result.token_count],
        text=ctypes.string_at(result.text, result.text_size).decode() if result.text else None,
        finish_reason=_FINISH_REASONS[result.finish],
        logprobs=result.logprobs[: result.logprob_count],
        cached_tokens=result.cached_count,
        top_logprobs=_top_logprobs(result),
        message=json.loads(result.message) if result.message else None,
    )


def _score(result: c.Result) -> Score:
    return Score(result.prompt[: result.prompt_count], result.logprobs[: result.logprob_count])
