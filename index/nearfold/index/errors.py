"""The failures that the engine reports to its callers. Each message names the cause."""

import json

_QUOTED_LENGTH = 80


class EngineError(Exception):
    """Base of every failure that is not a bug."""


class InvalidInputError(EngineError, ValueError):
    """An argument is wrong, and nothing was changed."""


class NotFoundError(EngineError):
    """A collection, item or session does not exist."""


class AlreadyExistsError(EngineError):
    """A name or an id is taken."""


class NotReadyError(EngineError):
    """The call is valid, but the collection or data folder is in no state to answer it."""


class DiskError(EngineError):
    """The disk refused a write, usually because it is full. Nothing was changed."""


class DamagedError(EngineError):
    """Stored data fails its checks."""


class UnavailableError(EngineError):
    """A shard, or the catalogue of a cluster, is down. A write may have reached other shards."""


class FencedError(EngineError):
    """A write has lost its place to a later one. Nothing was changed, and it may be sent again."""


class CancelledError(EngineError):
    """The caller stopped waiting."""


def quoted(text: str) -> str:
    """Users' text as it may stand in a message or a log: short, and with controls escaped."""
    shown = text if len(text) <= _QUOTED_LENGTH else text[:_QUOTED_LENGTH] + "..."
    return json.dumps(shown, ensure_ascii=False)


def missing_item(collection: str, item: str) -> NotFoundError:
    return NotFoundError(f'"{collection}" has no item {quoted(item)}')
