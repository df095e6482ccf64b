"""Puts a source into a collection: one pass checks it all, and only then a second writes it."""

import shlex
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import chain, compress
from typing import IO, Annotated, Any, Literal

import msgspec
import numpy as np

from nearfold.cli.files.checking import Spread, ZerosError, are_zeros, checked, has_text, numbered
from nearfold.cli.files.source import Batch, Source, prefetched
from nearfold.cli.options import ShardsOption, option
from nearfold.cli.output import UserError, listed, tracked
from nearfold.client import AlreadyExistsError, Client, Collection, Info, NearfoldError, Upserted
from nearfold.client.inputs import JsonTexts, as_float32

_COMPARED_ROWS = 16  # Enough of a file's first rows to know it again.


class Existing(StrEnum):
    """What to do with a row whose id is already stored."""

    FAIL = "fail"
    SKIP = "skip"
    REPLACE = "replace"


def _new(flag: str, meaning: str, **settings: Any) -> Any:
    return option(flag, meaning, "Settings", **settings)


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """The flags that say how rows are stored. None leaves it to the file, or to the collection."""

    existing: Annotated[
        Existing, option("--existing", "What to do with an id that is already stored.")
    ] = Existing.FAIL
    id_prefix: Annotated[str | None, option("--id-prefix", "Put this before every id.")] = None
    skip_zeros: Annotated[
        bool, option("--skip-zeros", "Leave out the rows whose vectors are all zeros.")
    ] = False
    metric: Annotated[
        Literal["cosine", "l2", "dot"] | None,
        _new("--metric", "By default the file's, l2 if scaled, or else cosine."),
    ] = None
    scale: Annotated[
        Literal["none", "range", "std"] | None,
        _new("--scale", "Divide each column, and queries, by its spread."),
    ] = None
    shards: ShardsOption = None


@dataclass(frozen=True, kw_only=True)
class Outcome(Upserted):
    """What an import did."""

    created: bool
    zeros: int
    """How many rows were left out for being all zeros."""
    numbered_after: str | None
    """The prefix of the row numbers that serve as ids. None if the file has its own."""


def run(
    nf: Client,
    name: str,
    info: Info | None,
    source: Source,
    file_name: str,
    options: ImportOptions,
    given: dict[str, Any],
) -> Outcome:
    """Imports `source`. `info` describes the collection, or is None if that is yet to be created.

    `given` has the settings that flags name.
    Raises `OvertakenError` if `info` proves out of date before anything is written.
    """
    collection = nf.collection(name)
    if info:
        _check_options(info, options, given, source)
    scale = "none" if info else options.scale or source.scale
    usual = "cosine" if scale == "none" and source.scale == "none" else "l2"
    metric = info.metric if info else options.metric or source.settings.get("metric", usual)

    with tempfile.TemporaryFile() as spool:
        with tracked("Checking", _checked(source, metric, options), source.count) as batches:
            if (first := next(batches, None)) is None:
                raise UserError(" ".join(["it has no rows to import.", *source.notes[1:4]]))
            dim = first.vectors.shape[1]
            if info and dim != info.dim:
                raise UserError(f'its vectors have {dim} values; "{name}" needs {info.dim}')
            occupied = collection if info and info.count else None
            prefix = options.id_prefix
            if prefix is None:
                apart = occupied and not first.ids and not _begins_with(occupied, first)
                prefix = f"{file_name}:" if apart else ""
            spread, count = Spread(dim), 0
            textless = [] if info else given.get("text_fields", [])
            for batch in (named := _Named(chain([first], batches), prefix, options.skip_zeros)):
                if occupied and options.existing is Existing.FAIL:
                    _refuse_stored(occupied, batch)
                if scale != "none":
                    spread.add(batch.vectors)
                if source.costly:
                    _spool(spool, batch)
                textless = [path for path in textless if not has_text(batch, path)]
                count += len(batch)
        if not count:
            raise UserError("all of its vectors are zeros")
        if textless:
            fields = listed([*msgspec.json.decode(first.payloads[0])])
            raise UserError(
                f"no row has text in --text-field {textless[0]!r}; the first has {fields}"
            )

        if not info:
            settings: dict[str, Any] = source.settings | given | {"dim": dim, "metric": metric}
            if options.scale or scale != "none":
                settings["scales"] = None if scale == "none" else spread.scales(scale)
            try:
                nf.create_collection(name, shards=options.shards, **settings)
            except AlreadyExistsError as error:
                raise OvertakenError(str(error)) from None
        again: Iterable[Batch] = (
            _spooled(spool, dim)
            if source.costly
            else _Named(source.batches(), prefix, options.skip_zeros)
        )
        # Bare row numbers were chosen for an empty collection, and are no one else's to replace.
        claims = options.id_prefix is None and not first.ids and not occupied
        with tracked("Writing", prefetched(again), count) as batches:
            done = _write(collection, batches, prefix, count, options.existing, claims)
    after = None if first.ids else prefix
    return Outcome(**vars(done), created=not info, zeros=named.zeros, numbered_after=after)


def _checked(source: Source, metric: str, options: ImportOptions) -> Generator[Batch, None, None]:
    try:
        with closing(prefetched(source.batches())) as batches:
            yield from checked(batches, "l2" if options.skip_zeros else metric)
    except ZerosError as error:
        advice = "leave such rows out with --skip-zeros, or use --metric l2"
        raise UserError(f"{error}; {advice}") from None


@dataclass
class _Named:
    """Batches with the ids to store them under. Rows are numbered before any is left out."""

    batches: Iterable[Batch]
    prefix: str
    skip_zeros: bool
    zeros: int = 0

    def __iter__(self) -> Iterator[Batch]:
        for ids, batch in numbered(self.batches, self.prefix):
            named = replace(batch, ids=ids)
            if self.skip_zeros and (zero := are_zeros(as_float32(batch.vectors))).any():
                self.zeros += int(zero.sum())
                named = named.only(~zero)
            if len(named):
                yield named


def _check_options(
    info: Info, options: ImportOptions, given: dict[str, Any], source: Source
) -> None:
    """Refuses a flag that differs from the collection's settings, and another model's file."""
    clashes = {
        f"--metric {options.metric}": options.metric not in (None, info.metric),
        f"--scale {options.scale}": options.scale
        and (options.scale == "none") == bool(info.scales),
        f"--shards {options.shards}": options.shards not in (None, len(info.shards) or 1),
    }
    for setting, value in given.items():
        held = getattr(info, setting)
        flag = f"--{setting.removesuffix('s').replace('_', '-')} {value}"
        clashes[flag] = {*value} != {*held} if isinstance(value, list) else value != held
    for flag in compress(clashes, clashes.values()):
        raise UserError(f'"{info.name}" was not made with {flag}; omit it, or use a new collection')
    model = given.get("model") or source.settings.get("model")
    if model and info.model and model != info.model:
        raise UserError(
            f'its vectors are from {model!r}, but those of "{info.name}" are from {info.model!r};'
            " use a new collection, or if the two are the same, give the second as --model"
        )
    if source.settings.get("metric", info.metric) != info.metric:
        source.notes.append(
            f"The file is meant for {source.settings['metric']}, not {info.metric}."
        )


def _begins_with(collection: Collection, batch: Batch) -> bool:
    """Whether items 0, 1, 2 and so on are this file's, which means a repeated import."""
    items = collection.get(range(min(_COMPARED_ROWS, len(batch))), with_payloads=False)
    return bool(items) and all(
        np.allclose(np.asarray(item.vector), batch.vectors[int(item.id)], 1e-6, 0) for item in items
    )


def _refuse_stored(collection: Collection, batch: Batch) -> None:
    ids = batch.ids or []
    stored = {item.id for item in collection.get(ids, with_payloads=False, with_vectors=False)}
    for identity, place in zip(ids, batch.places, strict=True):
        if identity in stored:
            raise UserError(
                f'{place} has the id {identity!r:.80}, which "{collection.name}" already holds;'
                " use --existing skip, --existing replace, or an --id-prefix to keep both"
            )


class PartlyWrittenError(UserError):
    """The import stopped after it had begun to write."""


class OvertakenError(UserError):
    """Another writer made the collection or took the first ids, and nothing was written."""


def _write(
    collection: Collection,
    batches: Iterable[Batch],
    prefix: str,
    count: int,
    existing: Existing,
    claims: bool,
) -> Upserted:
    """Upserts the batches. With `claims`, the first one's ids must be new, whatever `existing`."""
    done, total = 0, Upserted()
    same_ids = f" --id-prefix {shlex.quote(prefix)}" if prefix else ""
    try:
        for batch in batches:
            rule: Any = "error" if existing is Existing.FAIL or (claims and not done) else existing
            payloads: Any = JsonTexts(batch.payloads) if {*batch.payloads} != {"{}"} else None
            total += collection.upsert(batch.ids or [], batch.vectors, payloads, existing=rule)
            done += len(batch)
    except AlreadyExistsError as error:
        if not (done := done + error.written):
            raise OvertakenError(str(error)) from None
        raise PartlyWrittenError(
            f"another writer has stored some of its ids meanwhile.\nThe first {done:,} of"
            f' {count:,} rows are in "{collection.name}", and nothing was replaced. To add the'
            " rest, repeat the command with --existing skip or --existing replace" + same_ids
        ) from None
    except (NearfoldError, UserError, OSError, KeyboardInterrupt) as error:
        flags = f"--existing {'replace' if existing is Existing.REPLACE else 'skip'}"
        raise PartlyWrittenError(
            f"{str(error) or 'interrupted'}\nThe first {done:,} of {count:,} rows are in"
            f' "{collection.name}", and the batch after them may be. To finish, repeat the command'
            f" with {flags}{same_ids}"
        ) from None
    return total


def _spool(file: IO[bytes], batch: Batch) -> None:
    """Appends a checked batch to a temporary file, so that a slow source is read only once."""
    file.write(msgspec.json.encode([batch.places, batch.ids, batch.payloads]) + b"\n")
    file.write(np.ascontiguousarray(batch.vectors).data)


def _spooled(file: IO[bytes], dim: int) -> Iterator[Batch]:
    file.seek(0)
    while head := file.readline():
        places, ids, payloads = msgspec.json.decode(head)
        values = np.frombuffer(file.read(4 * len(places) * dim), np.float32)
        yield Batch(places, ids, values.reshape(-1, dim), payloads)
