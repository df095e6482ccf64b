"""A replica's copies of its snapshots, and what workers tell the snapshot loader about them."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from grpc import StatusCode

from nearfold.index.database import Names
from nearfold.index.errors import DamagedError

_STAMP = "%Y%m%dT%H%M%S.%fZ"
_NAME = re.compile(r"(.+)\.(\d{8}T\d{6}\.\d{6}Z)(?:\.(\d+))?")


@dataclass(frozen=True)
class Copy:
    """A collection restored from a snapshot. Its name has the time, to outlast restarts."""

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


class CopyNotes:
    """Which copies are damaged or being read. Each note is an empty file in the runtime folder."""

    def __init__(self, runtime: str) -> None:
        self._damaged, self._read = Path(runtime, "damaged"), Path(runtime, "read")
        for folder in self._damaged, self._read:
            folder.mkdir(exist_ok=True)

    def note_damage(self, name: str) -> None:
        _touch(self._damaged / name)

    def damaged(self) -> set[str]:
        """The served copies that are damaged. While there is one, the replica is not ready."""
        return {path.name for path in self._damaged.iterdir()}

    def clear_damage(self, name: str) -> None:
        (self._damaged / name).unlink(missing_ok=True)

    def note_reader(self, name: str) -> None:
        """Notes that a caller is part of the way through this copy, which must be kept."""
        _touch(self._read / name)

    def seconds_since_read(self, name: str) -> float:
        try:
            return time.time() - (self._read / name).stat().st_mtime
        except FileNotFoundError:
            return float("inf")

    def clear_reader(self, name: str) -> None:
        (self._read / name).unlink(missing_ok=True)


def noting(
    method: MethodDescriptor, answer: Callable[[Any], Any], names: Names, notes: CopyNotes
) -> Callable[[Any], Any]:
    """`answer`, which also notes the damage that it meets, and each long read that it serves."""

    def copy_of(asked: str) -> str:
        return names.aliases().get(asked, asked)

    def note_damage(asked: str) -> None:
        if (name := copy_of(asked)) in names.aliases().values():
            notes.note_damage(name)

    @contextmanager
    def noting_damage(asked: str) -> Iterator[None]:
        try:
            yield
        except DamagedError:
            note_damage(asked)
            raise

    def outcomes(request: Any) -> Any:
        message = answer(request)
        for outcome in message.outcomes:
            if outcome.error.code == StatusCode.DATA_LOSS.value[0]:
                note_damage(request.searches[outcome.searches[0]].collection)
        return message

    def reply(request: Any) -> Any:
        with noting_damage(request.collection):
            message = answer(request)
        # Only a scroll that names the copy stays with it. One that names the alias moves on.
        unfinished = method.name == "Scroll" and message.next_page_token
        if unfinished and copy_of(request.collection) == request.collection:
            notes.note_reader(request.collection)
        return message

    def replies(request: Any) -> Iterator[Any]:
        name = copy_of(request.collection)
        with noting_damage(name):
            for message in answer(request):
                notes.note_reader(name)
                yield message

    if method.name == "SearchMany":
        return outcomes
    if "collection" not in method.input_type.fields_by_name:
        return answer
    return replies if method.server_streaming else reply


def _touch(path: Path) -> None:
    with suppress(OSError):  # The call's own outcome matters more.
        path.touch()
