"""Translates a collection's settings to and from their message."""

from collections.abc import Iterable, Mapping
from dataclasses import MISSING, fields
from typing import Any

from nearfold.index.errors import InvalidInputError
from nearfold.index.kernels.metric import Metric
from nearfold.index.values.settings import FIXED, Settings
from nearfold.rules import quoted
from nearfold.server.services import decode
from nearfold.v1 import collections_pb2 as pb

_CODES: dict[str, Mapping[Any, int]] = {
    "metric": {Metric.L2: pb.METRIC_L2, Metric.COSINE: pb.METRIC_COSINE, Metric.DOT: pb.METRIC_DOT},
    "projection": {"linear": pb.PROJECTION_FORM_LINEAR, "free": pb.PROJECTION_FORM_FREE},
}
_LISTS = "scales", "columns", "text_fields"
_DEFAULTS = {each.name: each.default for each in fields(Settings) if each.default is not MISSING}
_METRICS = "metric must be METRIC_L2, METRIC_COSINE or METRIC_DOT"


def given(message: pb.CollectionSettings) -> dict[str, Any]:
    """The settings that the message has, as keywords of `Settings`."""
    values = decode.given(message)
    for name, value in values.items():
        if name in _LISTS:
            values[name] = tuple(value)
        elif name in _CODES:
            if value not in (names := {code: each for each, code in _CODES[name].items()}):
                unknown = f"projection is {value}, which is no ProjectionForm"
                raise InvalidInputError(_METRICS if name == "metric" else unknown)
            values[name] = names[value]
    return values


def of_new(message: pb.CollectionSettings) -> Settings:
    if not message.metric:
        raise InvalidInputError(_METRICS)
    return Settings(**{"dim": 0, **given(message)})


def changes(message: pb.CollectionSettings, reset: Iterable[str]) -> dict[str, Any]:
    """The settings that the message has, and the defaults of those named in `reset`."""
    values = given(message)
    for name in set(reset):
        if name in values:
            raise InvalidInputError(f"{name} is both given and reset; do one or the other")
        if name not in _DEFAULTS:
            known = ", ".join(each for each in _DEFAULTS if each not in FIXED)
            raise InvalidInputError(f"{quoted(name)} cannot be reset; these can: {known}")
        values[name] = _DEFAULTS[name]
    return values


def message_of(settings: Settings) -> pb.CollectionSettings:
    values = {each.name: getattr(settings, each.name) for each in fields(Settings)}
    values.update({name: codes[values[name]] for name, codes in _CODES.items()})
    return pb.CollectionSettings(**values)
