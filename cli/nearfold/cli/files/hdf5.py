"""HDF5, as ann-benchmarks lays it out: the items are `train`, and `distance` is the metric."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import h5py

from nearfold.cli.files.arrays import of_arrays
from nearfold.cli.files.source import ReadOptions, Source
from nearfold.cli.output import UserError

_METRICS = {"euclidean": "l2", "angular": "cosine", "cosine": "cosine", "dot": "dot", "ip": "dot"}


def read(path: Path, _suffix: str, options: ReadOptions, cleanup: ExitStack) -> Source:
    file = cleanup.enter_context(h5py.File(path, "r"))
    members = list(file.values())
    group = members[0] if len(members) == 1 and isinstance(members[0], h5py.Group) else file
    if "pandas_type" in group.attrs:
        raise UserError("it is laid out by pandas, which alone reads it; save it with to_parquet")
    arrays = {
        name: member
        for name, member in group.items()
        if isinstance(member, h5py.Dataset) and member.shape and not options.ignores(name)
    }
    if (distance := file.attrs.get("distance")) is None:
        return of_arrays(arrays, options)
    name = distance.decode(errors="replace") if isinstance(distance, bytes) else str(distance)
    if name not in _METRICS and not options.ignores("distance"):
        raise UserError(
            f"its distance is {name!r}, which Nearfold lacks; to import it all the same,"
            " give --ignore distance and a --metric"
        )
    settings = {"metric": _METRICS[name]} if name in _METRICS else {}
    return replace(of_arrays(arrays, options), settings=settings)
