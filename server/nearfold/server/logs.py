"""Log lines, as text or JSON. A line written during a call carries the call's request id."""

import json
import logging
import secrets
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

REQUEST_ID = "x-request-id"
_LONGEST_ID = 128
_PROCESS = secrets.token_hex(4)

Call = tuple[float, Mapping[str, Any]]
"""When a call arrived, by `time.monotonic`, and its headers."""

current_call: ContextVar[Call] = ContextVar("current_call")


def request_id(call: Call) -> str:
    """The call's id: the caller's own if usable. It is made on demand, as few calls need one."""
    arrived, headers = call
    given: str = headers.get(REQUEST_ID, "")
    if 0 < len(given) <= _LONGEST_ID and given.isascii() and given.isprintable():
        return given
    return f"{_PROCESS}-{int(arrived * 1e9):x}"


def configure(level: str, *, as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("nearfold").setLevel(level)
    logging.captureWarnings(True)


class _Formatter(logging.Formatter):
    """Adds the entries of `extra={"fields": {...}}` to the line."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        head = {"time": time, "level": record.levelname, "message": record.getMessage()}
        fields = {**getattr(record, "fields", {}), "pid": record.process}
        if call := current_call.get(None):
            fields["request_id"] = request_id(call)
        trace = {"traceback": self.formatException(record.exc_info)} if record.exc_info else {}
        if self._as_json:
            return json.dumps(head | fields | trace)
        pairs = (f"{name}={json.dumps(value)}" for name, value in fields.items())
        return "\n".join([" ".join([*head.values(), *pairs]), *trace.values()])
