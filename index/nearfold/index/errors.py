"""The failures that the engine reports to its callers. Each message names the cause."""

from nearfold.rules import quoted


class EngineError(Exception):
    """Base of every failure that is not a bug."""


class InvalidInputError(EngineError, ValueError):
    """An argument is wrong, and nothing was changed."""


class InvalidRowError(InvalidInputError):
    """One row of a batch is wrong. `problem` is the message without the row's name."""

    problem = ""


class ReplyTooLargeError(InvalidInputError):
    """The reply would pass its limit. The same call may succeed for fewer items."""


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
    """A shard, or the catalog of a cluster, is down. A write may have reached other shards."""


class FencedError(EngineError):
    """A later write of the same writer came first. Nothing was changed; it may be sent again."""


class CancelledError(EngineError):
    """The caller stopped waiting."""


def missing_item(collection: str, item: str) -> NotFoundError:
    return NotFoundError(f'"{collection}" has no item {quoted(item)}')
