"""An index generation and its file. It is derived from the stored rows, and can be rebuilt."""

import io
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import faiss
import numpy as np
from zlib_ng.zlib_ng import crc32

from nearfold.index.arrays import Slots
from nearfold.index.cancellation import checkpoint
from nearfold.index.candidates.codebook import Codebook
from nearfold.index.candidates.encoder import Encoder, Quantizer
from nearfold.index.candidates.ivf import IvfIndex
from nearfold.index.candidates.params import Calibration, SearchParams
from nearfold.index.candidates.partition import Partition
from nearfold.index.candidates.transform import IndexTransform
from nearfold.index.kernels.metric import Metric
from nearfold.index.kernels.rows import Rows
from nearfold.index.projection.base import projection_from_arrays
from nearfold.index.storage.disk.files import read_derived, write_durably
from nearfold.index.storage.schema import GenerationMeta

_LAYOUT = 4  # Raise this when an array that `save` writes changes its name, form or meaning.
_PROJECTION = "projection."  # The prefix of the projection's own arrays.

_WRITER = f"layout {_LAYOUT}, FAISS {faiss.__version__}"
"""The seed of a file's checksum, so that a file from any other writer fails the check and is
rebuilt. FAISS's version counts, because codes are written straight into its blocks."""


def generation_path(folder: Path, number: int) -> Path:
    return folder / f"generation-{number}.npz"


def read_checked(folder: Path, meta: GenerationMeta) -> bytes | None:
    """The generation's file, or None if it is missing or damaged. FAISS must never parse those."""
    data = read_derived(generation_path(folder, meta.number))
    return data if data and _checksum(data) == meta.checksum else None


def _checksum(data: bytes | memoryview) -> int:
    return crc32(data, crc32(_WRITER.encode()))


@dataclass(frozen=True, eq=False)
class Generation:
    """One build of a collection's index: the encoder, the inverted lists and their calibration."""

    encoder: Encoder
    lists: IvfIndex
    calibration: Calibration
    calibrated_length: int
    """The number of slots that the lists held when they were calibrated."""
    held_out: Slots
    """Rows that nothing was fitted to, which can therefore stand in for unseen queries."""

    @cached_property
    def transform(self) -> IndexTransform:
        return self.encoder.transform

    def search_params(
        self, k: int, target_recall: float, effort_factor: float = 1.0
    ) -> SearchParams | None:
        """The calibrated parameters times `effort_factor`. None when only a scan will do."""
        # Rows added since the calibration crowd the candidates, by less than the root of this.
        growth = self.lists.length / self.calibrated_length
        return self.calibration.params(k, target_recall, round(100 * effort_factor * growth**0.5))

    def save(self, path: Path) -> int:
        """Writes the generation durably, as an .npz file, and returns its checksum."""
        transform, quantizer = self.transform, self.encoder.quantizer
        projection = transform.projection.to_arrays()
        arrays: dict[str, Any] = {
            "writer": _WRITER,
            **{_PROJECTION + name: array for name, array in projection.items()},
            "origin": transform.origin,
            "scale": transform.scale,
            "matrix": transform.matrix,
            "query_matrix": transform.query_matrix,
            "centroids": quantizer.partition.centroids,
            "spreads": quantizer.partition.spreads,
            "border": quantizer.partition.max_second_loss,
            "words": quantizer.codebook.codewords,
            "euclidean": quantizer.codebook.euclidean,
            "lowest_term": quantizer.codebook.lowest_term,
            "term_step": quantizer.codebook.term_step,
            "fences": self.encoder.outlier_bounds,
            **self.lists.to_arrays(),
            "calibration": self.calibration.table,
            "held_out": self.held_out,
        }
        file = io.BytesIO()
        np.savez(file, **arrays)
        write_durably(path, file.getbuffer())
        return _checksum(file.getbuffer())

    @classmethod
    def load(cls, folder: Path, meta: GenerationMeta, metric: Metric) -> Self | None:
        """Reads what `save` wrote. Returns None if the file is missing or damaged."""
        if (data := read_checked(folder, meta)) is None:
            return None
        arrays = np.load(io.BytesIO(data), allow_pickle=False)

        def read(*names: str) -> list[Any]:
            return [each if each.ndim else each.item() for each in map(arrays.get, names)]

        names = [name.removeprefix(_PROJECTION) for name in arrays if name.startswith(_PROJECTION)]
        projection = projection_from_arrays({name: arrays[_PROJECTION + name] for name in names})
        transform = IndexTransform(
            metric, projection, *read("origin", "scale", "matrix", "query_matrix")
        )
        partition = Partition(*read("centroids", "spreads", "border"))
        codebook = Codebook(*read("words", "euclidean", "lowest_term", "term_step"))
        encoder = Encoder(transform, Quantizer(partition, codebook), arrays["fences"])
        lists = IvfIndex.from_arrays(encoder.quantizer, arrays)
        calibration = Calibration(arrays["calibration"])
        return cls(encoder, lists, calibration, lists.length, arrays["held_out"])


def index_more(encoder: Encoder, lists: IvfIndex, rows: Rows, most: int) -> bool:
    """Adds up to `most` of the next slots to the lists. Returns False if there were no more.

    Deleted rows go in too, since a search that began earlier may still see them live.
    """
    start, end = lists.length, min(lists.length + most, len(rows.vectors))
    if end > start:
        checkpoint()
        # Only damage makes a value infinite or NaN. Such a row is never served, wherever it goes.
        lists.add(encoder.encode(np.nan_to_num(rows.vectors[start:end], posinf=0, neginf=0)))
    return end > start
