"""Turns a collection's settings into their message."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from nearfold.client.info import METRICS, PROJECTIONS
from nearfold.client.inputs import as_choice, as_float32, as_list, as_numbers, as_text, put
from nearfold.v1.collections_pb2 import CollectionSettings

_CHOICES: dict[str, Mapping[str, int]] = {"metric": METRICS, "projection": PROJECTIONS}


class Changes(TypedDict, total=False):
    """The settings that `configure` can change. None puts one back to its default."""

    text_fields: Iterable[str] | None
    language: str | None
    model: str | None
    reduced_dim: int | None
    projection: str | None
    m: int | None
    weight_threshold: float | None
    columns: Iterable[str] | None


def settings_of(**given: Any) -> CollectionSettings:
    """The message of some settings. Those that are None are left out."""
    message = CollectionSettings()
    for name, value in given.items():
        if name not in message.DESCRIPTOR.fields_by_name:
            raise TypeError(f"unexpected keyword argument {name!r}")
        if value is None:
            continue
        if name in _CHOICES:
            put(message, name, as_choice(name, value, _CHOICES[name]))
        elif name == "scales":
            message.scales.extend(as_float32(as_numbers(value, name)).ravel().tolist())
        elif name in ("columns", "text_fields"):
            names = [value] if isinstance(value, str) else as_list(name, value)
            getattr(message, name).extend([as_text(f"each of {name}", each) for each in names])
        else:
            put(message, name, value)
    return message
