"""A projection, the index over it and their calibration: all derived from the record."""

import errno
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import faiss
import numpy as np
from zlib_ng.zlib_ng import crc32

from nearfold.index.arrays import Slots
from nearfold.index.cancellation import checkpoint
from nearfold.index.candidates.effort import Calibration, Effort
from nearfold.index.candidates.encoder import Encoder
from nearfold.index.candidates.ivf import IvfIndex
from nearfold.index.candidates.transform import IndexTransform
from nearfold.index.kernels.metric import Metric
from nearfold.index.kernels.rows import Rows
from nearfold.index.storage.disk.files import write_durably
from nearfold.index.storage.schema import GenerationMeta

_LAYOUT = 4
"""Raise this when a generation's arrays change in form or meaning."""

_WRITER = f"layout {_LAYOUT}, FAISS {faiss.__version__}"
"""What wrote a file. Its checksum starts from this, so any other writer's file fails the check and
is rebuilt. FAISS's version counts, because codes are written straight into its blocks."""


def generation_path(folder: Path, number: int) -> Path:
    return folder / f"generation-{number}.npz"


def read_checked(folder: Path, meta: GenerationMeta) -> bytes | None:
    """The generation's file, or None if it is missing or damaged. FAISS must never parse those."""
    try:
        data = generation_path(folder, meta.number).read_bytes()
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.EIO, errno.EACCES):
            raise  # The process's trouble, such as too many open files, and not the file's.
        return None
    return data if _checksum(data) == meta.checksum else None


def _checksum(data: bytes | memoryview) -> int:
    return crc32(data, crc32(_WRITER.encode()))


@dataclass(frozen=True, eq=False)
class Generation:
    encoder: Encoder
    lists: IvfIndex
    calibration: Calibration
    calibrated_length: int
    held_out: Slots
    """Rows that nothing was fitted to, which can therefore stand in for unseen queries."""

    @property
    def transform(self) -> IndexTransform:
        return self.encoder.transform

    def effort(self, k: int, target_recall: float, effort_factor: float = 1.0) -> Effort | None:
        """None when only an exact scan will do."""
        # Rows added since the calibration crowd the candidates, by less than the root of this.
        growth = self.lists.length / self.calibrated_length
        return self.calibration.effort(k, target_recall, round(100 * effort_factor * growth**0.5))

    def save(self, path: Path) -> int:
        """Writes the generation durably, and returns the file's checksum."""
        arrays = self.encoder.to_arrays() | self.lists.to_arrays() | {"writer": np.array(_WRITER)}
        arrays |= {"calibration": self.calibration.table, "held_out": self.held_out}
        file = io.BytesIO()
        np.savez(file, allow_pickle=False, **arrays)
        write_durably(path, file.getbuffer())
        return _checksum(file.getbuffer())

    @classmethod
    def load(cls, folder: Path, meta: GenerationMeta, metric: Metric) -> Self | None:
        """None if the file is missing or damaged."""
        data = read_checked(folder, meta)
        if data is None:
            return None
        arrays = dict(np.load(io.BytesIO(data), allow_pickle=False))
        encoder = Encoder.from_arrays(metric, arrays)
        lists = IvfIndex.from_arrays(encoder.quantizer, arrays)
        calibration = Calibration(arrays["calibration"])
        return cls(encoder, lists, calibration, lists.length, arrays["held_out"])


def index_more(encoder: Encoder, lists: IvfIndex, rows: Rows, most: int) -> bool:
    """Adds the next `most` slots. Returns False if there were no more.

    Dead ones go in too, since a search that began earlier may still see them live.
    """
    start, end = lists.length, min(lists.length + most, len(rows.vectors))
    if end > start:
        checkpoint()
        # Only damage makes a value infinite or NaN. Such a row is never served, wherever it goes.
        lists.add(encoder.encode(np.nan_to_num(rows.vectors[start:end], posinf=0, neginf=0)))
    return end > start
