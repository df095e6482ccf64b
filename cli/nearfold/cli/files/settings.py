"""A collection's settings, as an export saves them."""

from pathlib import Path
from typing import Any, TypedDict

import msgspec

from nearfold.cli.output import UserError
from nearfold.client import Info


class _Saved(TypedDict, total=False):
    """The arguments of `create_collection`."""

    dim: int
    metric: str
    scales: list[float] | None
    columns: list[str]
    reduced_dim: int | None
    projection: str
    m: int
    weight_threshold: float
    text_fields: list[str]
    language: str
    model: str | None


def encoded(info: Info) -> bytes:
    saved = _Saved(
        dim=info.dim,
        metric=info.metric,
        scales=None if info.scales is None else list(info.scales),
        columns=list(info.columns or ()),
        reduced_dim=info.fixed_reduced_dim,
        projection=info.projection,
        m=info.m,
        weight_threshold=info.weight_threshold,
        text_fields=list(info.text_fields),
        language=info.language,
        model=info.model,
    )
    return msgspec.json.encode(saved)


def decoded(text: bytes) -> dict[str, Any]:
    try:
        return dict(msgspec.json.decode(text, type=_Saved))
    except msgspec.DecodeError as error:
        raise UserError(f"the settings saved with it are damaged: {error}") from None


def companion(path: Path) -> Path:
    """Where the settings go for a format that has no room for them."""
    return path.with_name(f"{path.name}.settings.json")


def beside(path: Path) -> dict[str, Any]:
    return decoded(companion(path).read_bytes()) if companion(path).exists() else {}
