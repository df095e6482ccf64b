"""What a process that searches a data folder does in the background."""

import gc
import threading
from collections.abc import Callable
from functools import partial

from nearfold.index.database import Database
from nearfold.index.feedback import Method
from nearfold.index.items import IDS_ONLY, Parts
from nearfold.index.learning import Mark
from nearfold.index.options import SearchOptions
from nearfold.index.search import search_from
from nearfold.server import monitoring
from nearfold.server.chores import Chores
from nearfold.server.config import Config

_WARMED = 32


def keep_up(
    database: Database, config: Config, chores: Chores, shedding: Callable[[], bool]
) -> None:
    """Indexes new items and monitors answers, until `chores` is stopping."""
    arguments = database, config, chores.stopping, shedding
    monitor = threading.Thread(target=monitoring.run, args=arguments)
    monitor.start()
    chores.repeat(partial(_refresh, database))
    monitor.join()


def warm_up(database: Database, chores: Chores) -> None:
    """Opens the largest collections and loads the compiled code, so that callers need not wait."""
    for collection in database.collections(min(_WARMED, database.cache.capacity)):
        with chores.attempt(f'opening "{collection.name}"'):
            for item in collection.scroll(None, IDS_ONLY, 1, "")[0].ids:
                search_from(collection, Mark(item), (), Method(), SearchOptions(), Parts())
    gc.freeze()  # Spares each full collection a walk over everything that has been imported.


def _refresh(database: Database, chores: Chores) -> None:
    database.close_idle()
    for collection in database.cache:
        with chores.attempt(f'indexing new items of "{collection.name}"'):
            collection.generation.refresh(sparing=True)
