"""A table that is saved in parts: a folder of files, a pattern, or several names."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from nearfold.cli.files import formats
from nearfold.cli.files.source import (
    Batch,
    NoRowsError,
    ReadOptions,
    Source,
    composed,
    merged,
    payload_text,
)
from nearfold.cli.output import UserError, errors_naming, listed

_PICTURE = re.compile(r"\.(jpe?g|png|webp|avif|gif|tiff?|bmp|p[nbgp]m)")
_MAP_CACHE = re.compile(r"cache-[0-9a-f]{16}.*\.arrow")  # Hugging Face's copy of a mapped table.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@contextmanager
def opened(paths: Sequence[Path], options: ReadOptions) -> Iterator[Source]:
    """The rows of files, folders and patterns, one file after another."""
    files = [file for path in paths for file in _files(path, options)]
    if len(files) == 1 and files == list(paths):
        with formats.opened(files[0], options) as source:
            yield source
    else:
        yield _Parts(files, _root(paths), options).source()


def name_of(paths: Sequence[Path]) -> str:
    """A name for the whole, such as `a.npy`, or `data/a.npy` for that and later files."""
    name = composed(paths[0].name)
    return (
        name if len(paths) == 1 and paths[0].exists() else f"{composed(_root(paths).name)}/{name}"
    )


def _root(paths: Sequence[Path]) -> Path:
    """The file or folder that holds all that the paths name."""
    root = Path(os.path.commonpath([os.path.abspath(path) for path in paths]))  # noqa: PTH100
    return next(each for each in (root, *root.parents) if each.exists())


class _Parts:
    """Files that are opened one at a time, and must all be laid out as the first is."""

    def __init__(self, files: list[Path], root: Path, options: ReadOptions) -> None:
        self._options = options
        self._names = {file: Path(os.path.relpath(file, root)) for file in files}
        self._fields = _partitions(self._names, options)
        if options.id_column is None and any("id" in each for each in self._fields.values()):
            raise UserError(
                f"{root}: its ids are only in the names of its folders; save it without partitions"
                " by id, or number the rows with --id-column ''"
            )
        self._notes = [f"Files: {listed([*map(str, self._names.values())])}"]
        self._typed: dict[str, bool] = {}
        for file in files:
            with suppress(NoRowsError), formats.opened(file, options) as first:
                self._first, self._first_file = first, file
                return
        raise UserError(f"{root}: its files have no rows")

    def source(self) -> Source:
        with errors_naming(self._first_file):
            share = self._first_file.stat().st_size / sum(f.stat().st_size for f in self._names)
        count = self._first.count and round(self._first.count / share)
        return replace(self._first, batches=self._batches, count=count, notes=self._notes)

    def _batches(self) -> Iterator[Batch]:
        options = self._options
        for file, name in self._names.items():
            with suppress(NoRowsError), formats.opened(file, options) as part:
                self._check_like_first(part)
                fields = payload_text(self._fields[file], str(name))
                for batch in part.batches():
                    places = [f"{place} of {name}" for place in batch.places]
                    payloads = [merged(text, fields, name.parent) for text in batch.payloads]
                    yield replace(batch, places=places, payloads=payloads)
                    rows = options.rows_before + len(batch)
                    options = replace(options, dim=batch.vectors.shape[1], rows_before=rows)
                self._notes += [note for note in part.notes if note not in self._notes]

    def _check_like_first(self, part: Source) -> None:
        first = self._names[self._first_file]
        for role, flag in (("id", "--id-column"), ("vector", "--vector-columns")):
            if (found := part.roles.get(role, [])) != (usual := self._first.roles.get(role, [])):
                raise UserError(
                    f"its {role} is {listed(found)}, but that of {first} is {listed(usual)}; give"
                    f" {flag}, or import the files one at a time"
                )
        for column, typed in part.typed.items():
            if self._typed.setdefault(column, typed) != typed:
                raise UserError(
                    f"{column!r} is text in only some of the files, so a filter would miss rows;"
                    " join the files, or leave it out with --ignore"
                )


def _files(path: Path, options: ReadOptions) -> list[Path]:
    """The files that a path names, in order. A folder of images counts as one."""
    with errors_naming(path):
        if path.is_dir():
            return _within(path, options) or [path]
        found = [] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
        files = [Path(name) for name in found if not _is_bookkeeping(Path(name).name)]
        return sorted(filter(Path.is_file, files), key=_in_order) or [path]


def _within(folder: Path, options: ReadOptions) -> list[Path]:
    """A folder's parts, at any depth. Empty if it is a folder of images."""
    kinds = defaultdict(list)
    for file in sorted(folder.rglob("*"), key=_in_order):
        name = file.relative_to(folder)
        if file.is_file() and not any(map(_is_bookkeeping, name.parts)):
            kinds[formats.suffix_of(file)].append(file)
    if options.format:
        asked = formats.suffix_of(folder, options.format)
        if asked != ".images" and not (found := kinds[asked] or kinds[""]):
            raise UserError(f"it holds no {asked} files")
        return [] if asked == ".images" else found
    readable = [suffix for suffix in kinds if suffix in formats.READERS]
    tables = [suffix for suffix in readable if formats.READERS[suffix] == "arrow"]
    if any(map(_PICTURE.fullmatch, kinds)):
        # Hugging Face keeps the captions of a folder of images in metadata.parquet.
        if all(file.stem == "metadata" for suffix in tables for file in kinds[suffix]):
            return []
        tables.append(".images")
    # A data set's description, such as dataset_info.json, often stands beside its Arrow parts.
    if len(choices := tables or readable) > 1:
        names = [suffix[1:] for suffix in choices]
        raise UserError(f"it holds files of several kinds, {listed(names)}; pick one with --format")
    return kinds[choices[0]] if choices else []


def _is_bookkeeping(name: str) -> bool:
    """Whether a file or folder is hidden, or is like Spark's _SUCCESS, settings or a cache."""
    is_hidden = name.startswith((".", "_")) and "=" not in name
    return is_hidden or name.endswith(".settings.json") or bool(_MAP_CACHE.fullmatch(name))


def _in_order(path: Path) -> list[Any]:
    """A sort key that puts part-2 before part-10."""
    return [int(run) if at % 2 else run for at, run in enumerate(re.split("([0-9]+)", str(path)))]


def _partitions(names: dict[Path, Path], options: ReadOptions) -> dict[Path, dict[str, Any]]:
    """The fields that Hive-style folders, such as `year=2020`, give to each file's rows.

    Arrow's own discovery is not used, since it reads `zip=00501` as the number 501.
    """
    fields: dict[Path, dict[str, Any]] = {file: {} for file in names}
    for file, name in names.items():
        for folder in name.parent.parts:
            key, equals, value = (composed(unquote(each)) for each in folder.partition("="))
            if equals and value != _HIVE_NULL and not options.ignores(key):
                fields[file][key] = value
    texts = {key for each in fields.values() for key in each if not _INTEGER.fullmatch(each[key])}
    return {
        file: {key: value if key in texts else int(value) for key, value in each.items()}
        for file, each in fields.items()
    }
