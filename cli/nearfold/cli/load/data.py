"""The vectors of a run, and the one collection that it may write to."""

import secrets
import zipfile
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path

import numpy as np

from nearfold.cli.output import UserError
from nearfold.client import AsyncClient, AsyncCollection, NotFoundError, PermissionDeniedError
from nearfold.client.inputs import Where

SCRATCH_PREFIX = "load-scratch-"


def read_vectors(file: Path) -> np.ndarray:
    try:
        loaded = np.load(file, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            vectors = loaded
        else:
            with loaded:
                vectors = loaded["vectors"]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"{file} is not a .npy file, or a .npz with `vectors`: {error}") from None
    if vectors.ndim != 2 or len(vectors) < 2 or vectors.dtype.kind not in "biuf":
        raise UserError(
            f"{file} holds {vectors.dtype} of shape {vectors.shape}; give 2 or more rows of numbers"
        )
    return vectors


def draw(total: int, most: int) -> np.ndarray:
    """Up to `most` different rows, the same on every run."""
    return np.random.default_rng(0).choice(total, min(total, most), replace=False)


async def own_vectors(collection: AsyncCollection, most: int, where: Where | None) -> np.ndarray:
    """The vectors of the first matches by id. A fair sample would read the whole collection."""
    vectors = []
    async with aclosing(collection.scroll(where, with_payloads=False)) as items:
        async for item in items:
            vectors.append(item.vector)
            if len(vectors) == most:
                break
    if not vectors:
        raise UserError(f'"{collection.name}" is empty; store items in it, or use --file alone')
    return np.array(vectors)


@asynccontextmanager
async def scratch(nf: AsyncClient, dim: int, metric: str) -> AsyncIterator[AsyncCollection]:
    """A new collection that is dropped on the way out, even if that begins during its creation."""
    name = SCRATCH_PREFIX + secrets.token_hex(8)
    try:
        yield await nf.create_collection(name, dim, metric)
    finally:
        with suppress(NotFoundError, PermissionDeniedError):
            await nf.drop_collection(name)
