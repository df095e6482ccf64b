"""The one process that builds and compacts, at low priority."""

import os
import time
from pathlib import Path

from nearfold.index.collection import Collection
from nearfold.index.database import Database
from nearfold.index.maintenance import Maintenance
from nearfold.index.storage.folder import DataFolder
from nearfold.server.child import report_ready, run_as_child
from nearfold.server.chores import Chores
from nearfold.server.config import Config

NICENESS = 10
_SWEEP_SECONDS = 10.0


class _Caretaker:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._tended: dict[Collection, Maintenance] = {}
        self._next_sweep = 0.0

    def round(self, chores: Chores) -> None:
        collections = self._database.collections()
        self._tended = {each: self._tended[each] for each in collections if each in self._tended}
        for collection in collections:
            with chores.attempt(f'maintaining "{collection.name}"'):
                if collection not in self._tended:
                    self._tended[collection] = Maintenance(collection.record)
                self._tended[collection].tend()
        if time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + _SWEEP_SECONDS
            self._database.finish_drops()
            self._database.session_store.remove_expired()


def main(config: Config) -> None:
    os.nice(NICENESS)
    report_ready()
    Chores().repeat(_Caretaker(Database(DataFolder(Path(config.data)))).round)


if __name__ == "__main__":
    run_as_child(main)
