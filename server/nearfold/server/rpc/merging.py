"""Merges alike calls that queue behind a running one. No call waits for one that has not come.

A client can join only its own searches, and only for a moment. This lets slow ones, such as scans,
share their work however they arrive.
"""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from nearfold.index.errors import EngineError

_Request = TypeVar("_Request")
_Answer = TypeVar("_Answer")


@dataclass(slots=True)
class _Member(Generic[_Request, _Answer]):
    request: _Request
    answer: _Answer | None = None
    leads: "list[_Member[_Request, _Answer]] | None" = None
    """The batch that this call's thread is to answer."""
    turn: threading.Lock = field(default_factory=threading.Lock)


class Merger(Generic[_Request, _Answer]):
    """Runs a call at once unless `at_once` with its key are running. The queued run together.

    A batch starts after all its calls have arrived, so each sees every write made before it. If a
    batch fails, or its leader is cancelled, each call is answered alone.
    """

    def __init__(
        self, answer_all: Callable[[Sequence[_Request]], Sequence[_Answer]], at_once: int = 1
    ) -> None:
        self._answer_all, self._at_once = answer_all, at_once
        self._lock = threading.Lock()
        self._queued: dict[Hashable, list[_Member[_Request, _Answer]]] = {}
        self._running = Counter[Hashable]()

    def answer(self, key: Hashable, request: _Request) -> _Answer:
        call: _Member[_Request, _Answer] = _Member(request)
        call.turn.acquire()
        with self._lock:
            if self._running[key] >= self._at_once:
                self._queued.setdefault(key, []).append(call)
            else:
                self._running[key] += 1
                call.leads = [call]
                call.turn.release()
        call.turn.acquire()
        if batch := call.leads:
            call.leads = None
            try:
                with self._lock:
                    batch += self._queued.pop(key, [])
                self._run(batch)
            finally:
                self._hand_over(key, batch)
        return self._answer_all([request])[0] if call.answer is None else call.answer

    def _run(self, batch: list[_Member[_Request, _Answer]]) -> None:
        try:
            answers = self._answer_all([call.request for call in batch])
        except EngineError:
            if len(batch) == 1:
                raise
            return
        for call, answer in zip(batch, answers, strict=True):
            call.answer = answer

    def _hand_over(self, key: Hashable, done: list[_Member[_Request, _Answer]]) -> None:
        for call in done[1:]:
            call.turn.release()
        with self._lock:
            if following := self._queued.pop(key, []):
                following[0].leads = following
                following[0].turn.release()
            else:
                self._running[key] -= 1
                if not self._running[key]:
                    del self._running[key]
