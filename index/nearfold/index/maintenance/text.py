"""Saves a collection's text index. Workers load it, and index only what is newer themselves."""

from dataclasses import replace

from nearfold.index.candidates.training.build import Progress
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.storage import item_table
from nearfold.index.storage.collection_store import CollectionStore
from nearfold.index.storage.schema import TextMeta
from nearfold.index.storage.text_file import save_text
from nearfold.index.storage.view import View

_SAVE_AT = 0.02  # The share of the items that may be newer than the file,
_FEWEST_SAVED = 200  # or at least this many.


def run_text(store: CollectionStore, _view: View, _progress: Progress) -> None:
    """Saves the index as of the newest commit, or forgets it if there are no text fields."""
    store.reserve.keep()
    meta = saved_anew(store)
    with store.write() as commit:
        commit.state = replace(commit.state, text=meta)


def saved_anew(store: CollectionStore, kept: Bitmap | None = None) -> TextMeta | None:
    """Writes the next file. For a compaction, `kept` has the slots that it keeps."""
    with store.read() as transaction:
        if (words := transaction.words) is None:
            return None
        index = words.advanced(None, transaction)
    return save_text(store.folder, words, index if kept is None else index.compacted(kept))


def enough_to_save(view: View) -> float:
    """How many changes call for a new file."""
    return max(_FEWEST_SAVED, _SAVE_AT * view.rows.live.count)


def changes_since(store: CollectionStore, view: View, meta: TextMeta) -> int:
    """How many items were written, patched or deleted after the file was."""
    with store.sqlite.connection() as connection:
        return view.state.length - meta.length + len(item_table.changed(connection, meta.seq))
