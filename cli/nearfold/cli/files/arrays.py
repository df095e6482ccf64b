"""NumPy's files, and the .fvecs and .bvecs of the TEXMEX corpus. All are memory-mapped."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import open_memmap

from nearfold.cli.files.inference import is_vector_name
from nearfold.cli.files.source import (
    Batch,
    ReadOptions,
    Source,
    as_id,
    as_json,
    payload_text,
    rows_per_batch,
)
from nearfold.cli.output import UserError, listed
from nearfold.client.inputs import as_printed

_TEXMEX_VALUES: dict[str, np.dtype[Any]] = {".fvecs": np.dtype("<f4"), ".bvecs": np.dtype("u1")}


def read(path: Path, suffix: str, options: ReadOptions, cleanup: ExitStack) -> Source:
    if suffix in _TEXMEX_VALUES:
        source = of_arrays({"vectors": _texmex(path, _TEXMEX_VALUES[suffix])}, options)
        return replace(source, settings={"metric": "l2"})
    if suffix == ".npy":
        return of_arrays({"vectors": np.atleast_2d(mapped(path, "it"))}, options)
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
    return of_arrays(_unpacked(path, folder, options), options)


def of_arrays(arrays: Mapping[str, Any], options: ReadOptions) -> Source:
    """A source from named arrays, each of which needs only `shape`, `dtype` and slicing."""
    name = _matrix_name(arrays, options.vector_columns)
    matrix = arrays[name]
    if len(matrix.shape) != 2 or matrix.dtype.kind not in "biuf":
        raise UserError(
            f"it holds {matrix.dtype} of shape {matrix.shape}; give real numbers, one vector a row"
        )
    count, dim = matrix.shape
    id_name = options.id_column
    if id_name is None:
        id_name = next((key for key in arrays if key.lower() in ("ids", "id")), "")
    elif id_name and id_name not in arrays:
        raise UserError(f"--id-column is {id_name!r}, but the arrays are {listed([*arrays])}")
    for key in {id_name, "labels"} & arrays.keys():
        if arrays[key].shape != (count,):
            raise UserError(f"{key!r} has shape {arrays[key].shape}, but there are {count} vectors")
    fields = [
        key
        for key, array in arrays.items()
        if array.shape == (count,) and key not in (id_name, "label_names")
    ]
    label_names = values_of(arrays["label_names"][:]) if "label_names" in arrays else None

    def payload(place: str, values: Mapping[str, Any]) -> str:
        made = {key: as_json(value, place, key) for key, value in values.items()}
        if "labels" in made:
            label = made.pop("labels")
            if label_names and type(label) is int:
                if not 0 <= label < len(label_names):
                    raise UserError(f"{place} has the label {label}, which 'label_names' lacks")
                label = label_names[label]
            made["label"] = label
        return payload_text(made, place)

    def batches() -> Iterator[Batch]:
        for start in range(0, count, step := rows_per_batch(dim)):
            part = slice(start, min(count, start + step))
            places = [f"row {row}" for row in range(part.start, part.stop)]
            columns = {key: values_of(arrays[key][part]) for key in fields}
            yield Batch(
                places,
                [*map(as_id, values_of(arrays[id_name][part]), places)] if id_name else None,
                np.asarray(matrix[part]),
                [
                    payload(place, {key: column[at] for key, column in columns.items()})
                    for at, place in enumerate(places)
                ],
            )

    unused = [key for key in arrays if key not in (name, id_name, "label_names", *fields)]
    notes = [f"Vector: {name!r}", f"Left out: {listed(unused)}"] if unused else []
    roles = {"id": [id_name] if id_name else [], "vector": [name]}
    return Source(batches=batches, count=count, notes=notes, roles=roles)


def _matrix_name(arrays: Mapping[str, Any], asked: str | None) -> str:
    usual = [asked] if asked else ["vectors", "train", "embeddings"]
    if found := [name for name in usual if name in arrays]:
        return found[0]
    matrices = [name for name, array in arrays.items() if len(array.shape) == 2]
    named = [name for name in arrays if is_vector_name(name) and arrays[name].dtype != bool]
    if asked or len(matrices) != 1 or (named and matrices[0] not in named):
        raise UserError(f"its arrays are {listed([*arrays])}; pick one with --vector-columns")
    return matrices[0]


def values_of(array: np.ndarray) -> list[Any]:
    values = _plain(array)
    try:
        return [value.decode() if isinstance(value, bytes) else value for value in values]
    except UnicodeError as error:
        raise UserError(f"it holds text that is not UTF-8: {error}") from None


def _plain(array: np.ndarray) -> list[Any]:
    """As `tolist`, but with dates as text and floats as NumPy prints them."""
    if array.ndim > 1:  # A field of a record may be an array.
        return [*map(_plain, array)]
    if array.dtype.names:
        return [*zip(*(_plain(array[name]) for name in array.dtype.names), strict=True)]
    if array.dtype.kind == "f":
        return [*map(as_printed, array)]
    values: list[Any] = (array.astype(str) if array.dtype.kind == "M" else array).tolist()
    return values


def mapped(path: Path, what: str) -> np.ndarray:
    try:
        array: np.ndarray = open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise UserError(
            f"{what} is not a whole NumPy array of numbers or text ({error}). Pickled objects are"
            " never loaded: save them with .astype(str) or .astype(float)"
        ) from None
    return array


def _unpacked(path: Path, folder: Path, options: ReadOptions) -> dict[str, np.ndarray]:
    """An .npz's arrays, unpacked and mapped. `np.load` would hold each whole in memory."""
    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            for number, member in enumerate(archive.namelist()):
                if not options.ignores(name := member.removesuffix(".npy")):
                    with archive.open(member) as packed, (folder / str(number)).open("wb") as copy:
                        shutil.copyfileobj(packed, copy)
                    arrays[name] = mapped(folder / str(number), repr(name))
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"it is not a whole .npz file: {error}") from None
    return arrays


def _texmex(path: Path, value: np.dtype[Any]) -> np.ndarray:
    """Each row is its length as an int32, and then its values."""
    with path.open("rb") as file:
        dim = int.from_bytes(file.read(4), "little", signed=True)
    size, row_bytes = path.stat().st_size, 4 + dim * value.itemsize
    if dim < 1 or size % row_bytes:
        raise UserError(f"its {size} bytes are not whole rows of {dim} values; is it cut short?")
    rows = np.memmap(path, np.dtype([("dim", "<i4"), ("values", value, (dim,))]), "r")
    if len(wrong := np.flatnonzero(rows["dim"] != dim)):
        raise UserError(f"row {wrong[0]} has {rows['dim'][wrong[0]]} values, but row 0 has {dim}")
    return rows["values"]
