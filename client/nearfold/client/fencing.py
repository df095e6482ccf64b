"""Numbers this process's writes, so that servers refuse late ones. See `Writer` in items.proto."""

import os
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from nearfold.client.errors import NearfoldError
from nearfold.v1.items_pb2 import Writer


class _Writes:
    """The writes that are sent under one writer id."""

    def __init__(self) -> None:
        self._id = secrets.token_hex(16)
        self._lock = threading.RLock()  # The collector may end an abandoned write at any point.
        self._number = self._fence = 0
        self._awaited: set[int] = set()
        self._spared: set[int] = set()
        """Those of `_awaited` that are below the fence."""

    @contextmanager
    def sending(self) -> Iterator[Writer]:
        """Spans one write. If that ends without the server's answer, later ones fence it off."""
        with self._lock:
            number = self._number = self._number + 1
            self._awaited.add(number)
            writer = Writer(id=self._id, number=number, fence=self._fence, spared=[*self._spared])
        answered = True
        try:
            yield writer
        except BaseException as error:  # Cancellation and Ctrl-C too.
            answered = isinstance(error, NearfoldError) and error.request_id is not None
            raise
        finally:
            with self._lock:
                self._awaited.discard(number)
                self._spared.discard(number)
                if not answered:
                    self._fence = self._number = self._number + 1
                    self._spared = self._awaited.copy()


class _ThisProcess:
    """Holds the one writer id that all clients in a process share."""

    def __init__(self) -> None:
        self.begin_anew()

    def begin_anew(self) -> None:
        """Takes a new id. Two processes with one id would fence each other off."""
        self.writes = _Writes()


this_process = _ThisProcess()
os.register_at_fork(after_in_child=this_process.begin_anew)
