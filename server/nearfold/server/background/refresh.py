"""The background work of a process that searches a data folder: a worker or a shard host."""

import gc
import logging
import threading
from collections.abc import Callable
from functools import partial

from nearfold.index.candidates.precompile import compile_rerank
from nearfold.index.database import Database
from nearfold.index.feedback import Method
from nearfold.index.jit import compiling
from nearfold.index.query.marks import Mark
from nearfold.index.query.search import search_from
from nearfold.index.values.options import IDS_ONLY, Include, SearchOptions
from nearfold.server.background import publisher
from nearfold.server.config import Config
from nearfold.server.periodic import Periodic

_WARMED = 32  # Collections.

_log = logging.getLogger(__name__)


def keep_up(
    database: Database, config: Config, periodic: Periodic, shedding: Callable[[], bool]
) -> None:
    """Indexes new items and monitors answers, until `periodic` is stopping."""
    arguments = database, config, periodic, shedding
    monitoring = threading.Thread(target=publisher.keep_publishing, args=arguments)
    monitoring.start()
    periodic.repeat(partial(_refresh, database))
    monitoring.join()


def warm_up(database: Database, periodic: Periodic, worker: int = 0) -> None:
    """Opens the largest collections and loads the compiled code, so that callers need not wait.

    With nothing compiled, odd workers start from the second half of a search. Each then finds the
    other half in the cache.
    """
    gc.freeze()  # Spares each full collection a walk over everything that has been imported.
    plain = SearchOptions(), Include()
    with compiling(partial(_log.info, "first start: compiling %s, for later starts too")):
        for collection in database.collections(min(_WARMED, database.cache.capacity)):
            with periodic.attempt(f'opening "{collection.name}"'):
                if worker % 2 and collection.store.view().state.generation:
                    compile_rerank()
                for item in collection.scroll(None, IDS_ONLY, 1, "")[0].ids:
                    search_from(collection, Mark(item), (), Method(), *plain)
                    if collection.store.settings.words:
                        search_from(collection, Mark(item), (), Method(), *plain, text="a")
    gc.collect()
    gc.freeze()


def _refresh(database: Database, periodic: Periodic) -> None:
    database.close_idle()
    for collection in database.cache:
        with periodic.attempt(f'indexing new items of "{collection.name}"'):
            collection.generation.refresh(sparing=True)
            collection.refresh_text()
