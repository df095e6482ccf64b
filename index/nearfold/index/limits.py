"""The limits on one call. Each is far above ordinary use, and bounds the memory of a call."""

from collections.abc import Callable
from contextvars import ContextVar

from nearfold.rules import MAX_ID_BYTES as MAX_ID_BYTES
from nearfold.rules import MAX_PAYLOAD_BYTES as MAX_PAYLOAD_BYTES
from nearfold.rules import MAX_PAYLOAD_DEPTH as MAX_PAYLOAD_DEPTH

MAX_DIM = 16_384
MAX_K = 10_000
MAX_HITS = 1_000_000
"""Queries times k, in one call."""
MAX_REPLY_BYTES = 128 << 20
MAX_PAGE_SIZE = 10_000
MAX_CALIBRATION_QUERIES = 2000
MAX_EVALUATION_QUERIES = 10_000
MAX_PAYLOAD_FIELDS = 1024
MAX_TEXT_LENGTH = 32_768
"""Characters in the text of one query."""
MAX_TEXT_FIELDS = 32
MAX_MODEL_LENGTH = 256
MAX_BATCH_QUERIES = 10_000
"""Of those that have words or filters of their own."""
MAX_FACETS = 10_000
MAX_LISTED_FIELDS = 1000

MAX_SESSIONS = 10_000_000
MAX_EXAMPLES = 100
MAX_MARKS = 2000
"""Fitting AQK takes time cubic in this."""
MAX_ROUNDS = 2000
MAX_SESSION_K = 1000

MAX_SHARDS = 1024

memory_gate: ContextVar[Callable[[int], None]] = ContextVar("memory_gate", default=lambda _: None)
"""The hook behind `reserve_memory`. A server sets it, to bound all its calls together."""


def reserve_memory(size: int) -> None:
    """Reserves `size` bytes before they are fetched for a reply. It may wait for room, or raise."""
    memory_gate.get()(size)
