"""One call into the library, on a thread of its own so that the caller can hear Ctrl-C."""

import ctypes
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from . import _library as c
from ._types import Piece

Outcome = TypeVar("Outcome")


class Call(Generic[Outcome]):
    """Starts `body` at once. It is cancelled when its caller stops waiting."""

    def __init__(self, body: Callable[[c.Callbacks], Outcome], streams: bool) -> None:
        self._pieces: queue.SimpleQueue[Piece | None] = queue.SimpleQueue()
        self._outcome: Future[Outcome] = Future()
        self._cancelled = False
        self._caller = threading.current_thread()
        callbacks = c.Callbacks(should_cancel=c.ShouldCancel(self._should_cancel))
        if streams:
            callbacks.on_piece = c.OnPiece(self._on_piece)
        threading.Thread(target=self._work, args=(body, callbacks), name="llmc").start()

    def pieces(self) -> Iterator[Piece]:
        try:
            yield from iter(self._pieces.get, None)
        finally:
            self._cancelled = True
        self._outcome.result()

    def outcome(self) -> Outcome:
        try:
            return self._outcome.result()
        finally:
            self._cancelled = True

    def _work(self, body: Callable[[c.Callbacks], Outcome], callbacks: c.Callbacks) -> None:
        try:
            self._outcome.set_result(body(callbacks))
        except Exception as error:
            self._outcome.set_exception(error)
        self._pieces.put(None)

    def _on_piece(self, _: object, pointer: Any) -> int:
        piece = pointer.contents
        text = ctypes.string_at(piece.text, piece.text_size).decode()
        tokens, logprobs = piece.tokens[: piece.token_count], piece.logprobs[: piece.logprob_count]
        self._pieces.put(Piece(tokens, text, logprobs))
        return 0

    def _should_cancel(self, _: object) -> bool:
        # At exit Python waits for this thread, though a stream that was left open has no reader.
        exiting = self._caller is threading.main_thread() and not self._caller.is_alive()
        return self._cancelled or exiting
