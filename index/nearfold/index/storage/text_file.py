"""The file in which maintenance saves a text index, so that no worker need build it."""

import io
from pathlib import Path

import numpy as np
from zlib_ng.zlib_ng import crc32

from nearfold.index.filters.specs import Words
from nearfold.index.storage.disk.files import read_derived, write_durably
from nearfold.index.storage.schema import TextMeta
from nearfold.index.text.analysis import VERSION
from nearfold.index.text.index import TextIndex
from nearfold.index.text.segment import Segment


def text_path(folder: Path, meta: TextMeta) -> Path:
    return folder / f"text-{meta.seq}.npz"


def signature_of(words: Words) -> int:
    """A hash of all that decides an item's terms."""
    return crc32(repr((words.fields, words.language, VERSION)).encode())


def save_text(folder: Path, words: Words, index: TextIndex) -> TextMeta:
    file = io.BytesIO()
    np.savez(file, *index.merged().base.arrays)
    data = file.getbuffer()
    meta = TextMeta(
        seq=index.seq, length=index.length, signature=signature_of(words), checksum=crc32(data)
    )
    write_durably(text_path(folder, meta), data)
    return meta


def load_text(folder: Path, words: Words, meta: TextMeta) -> TextIndex | None:
    """What `save_text` wrote. None if it is missing, damaged, or the index of other words."""
    if meta.signature != signature_of(words):
        return None
    data = read_derived(text_path(folder, meta))
    if data is None or crc32(data) != meta.checksum:
        return None
    base = Segment(*np.load(io.BytesIO(data), allow_pickle=False).values())
    return TextIndex.of(words.language, meta.seq, base, meta.length)
