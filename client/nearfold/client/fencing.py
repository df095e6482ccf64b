"""This process as a writer, which all its clients share. See `Writer` in items.proto."""

import os
import secrets
import threading

from nearfold.v1.items_pb2 import Writer


class _ThisProcess:
    def __init__(self) -> None:
        self.begin_anew()

    def begin_anew(self) -> None:
        """Takes a new id. Two processes with one id would fence each other off."""
        self._lock = threading.Lock()
        self.writer = Writer(id=secrets.token_hex(16))

    def raise_epoch(self) -> None:
        """No write sent before this can land after one that is sent from now on."""
        with self._lock:
            self.writer = Writer(id=self.writer.id, epoch=self.writer.epoch + 1)


this_process = _ThisProcess()
os.register_at_fork(after_in_child=this_process.begin_anew)
