"""A replica's copy of a snapshot. The snapshot's time is in its name, to outlast restarts."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

_STAMP = "%Y%m%dT%H%M%S.%fZ"
_NAME = re.compile(r"(.+)\.(\d{8}T\d{6}\.\d{6}Z)(?:\.(\d+))?")


@dataclass(frozen=True)
class Copy:
    alias: str
    taken_at: float
    """In Unix seconds."""
    number: int = 0
    """Tells it from a damaged copy of the same snapshot, which it replaces."""

    @property
    def name(self) -> str:
        name = f"{self.alias}.{datetime.fromtimestamp(self.taken_at, UTC):{_STAMP}}"
        return f"{name}.{self.number}" if self.number else name

    @staticmethod
    def named(name: str) -> "Copy | None":
        if not (match := _NAME.fullmatch(name)):
            return None
        try:
            return Copy(match[1], datetime.fromisoformat(match[2]).timestamp(), int(match[3] or 0))
        except ValueError:
            return None
