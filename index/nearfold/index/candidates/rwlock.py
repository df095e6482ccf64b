"""A readers-writer lock, since FAISS lets searches run together, but none beside a write."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class ReadWriteLock:
    """`with lock` is for readers. A waiting writer goes before readers that come later."""

    def __init__(self) -> None:
        self._turnstile = threading.Lock()
        self._counting = threading.Lock()
        self._in_use = threading.Lock()
        self._readers = 0

    def __enter__(self) -> None:
        with self._turnstile, self._counting:
            if not self._readers:
                self._in_use.acquire()
            self._readers += 1

    def __exit__(self, *_: object) -> None:
        with self._counting:
            self._readers -= 1
            if not self._readers:
                self._in_use.release()

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        with self._turnstile, self._in_use:
            yield
