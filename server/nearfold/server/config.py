"""A server's settings, and what the supervisor adds to them for its children."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, get_args

StrPath = str | os.PathLike[str]

_LOG_LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR")
_KEY = re.compile(r"[!-~]+")


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    """The keywords of `Server`. Each annotated one is also a flag of `nearfold serve`."""

    listen: Annotated[str, "HOST:PORT for gRPC."] = "127.0.0.1:0"
    http: Annotated[
        str | None, "HOST:PORT for JSON, the console, health and metrics, or 'off'."
    ] = None
    workers: Annotated[int, "Processes that answer calls."] = 1
    api_keys: Annotated[
        Sequence[str], "Keys that may do anything. Prefer the variable: `ps` shows flags."
    ] = field(default=(), repr=False)
    read_only_keys: Annotated[Sequence[str], "Keys that may read and run sessions."] = field(
        default=(), repr=False
    )
    no_auth: Annotated[bool, "Listen beyond loopback even with no key."] = False
    allowed_hosts: Annotated[Sequence[str], "Names that HTTP answers to with no key."] = ()
    tls_cert: Annotated[StrPath, "The certificate chain (PEM)."] = ""
    tls_key: Annotated[StrPath, "Its private key (PEM)."] = ""
    tls_client_ca: Annotated[StrPath, "Require client certificates signed by this CA."] = ""
    max_queue: Annotated[int, "Calls of one kind that may wait in a worker."] = 1024
    read_only: Annotated[bool, "Refuse writes and sessions."] = False
    snapshots: Annotated[
        Sequence[StrPath], "Serve NAME.zip, or a folder of them, and follow changes."
    ] = ()
    ray: Annotated[str | None, "Shard collections on Ray: its HOST:PORT, or 'local'."] = None
    monitor_budget: Annotated[float, "Share of a worker's core spent checking answers."] = 0.05
    freeze_effort: Annotated[bool, "Never search harder when recall falls short."] = False
    log_level: Annotated[str, "DEBUG, INFO, WARNING or ERROR."] = "WARNING"
    log_json: bool = False

    def __post_init__(self) -> None:
        """Makes lists tuples, and paths absolute strings."""
        values = vars(self)
        for setting in fields(ServerSettings):
            name, kind = setting.name, get_args(setting.type)[:1]
            if setting.default == ():
                if isinstance(values[name], str):
                    raise TypeError(f"{name} is a list; put a single one in brackets")
                values[name] = tuple(values[name])
            if kind == (Sequence[StrPath],):
                values[name] = tuple(map(absolute, values[name]))
            elif kind == (StrPath,):
                values[name] = absolute(values[name]) if values[name] else ""
        values["allowed_hosts"] = tuple(map(str.lower, self.allowed_hosts))
        values["log_level"] = self.log_level.upper()

    def fault(self) -> str:
        """What is wrong with the settings, if anything. It never shows a key."""
        tls_files = self.tls_cert, self.tls_key, self.tls_client_ca
        if self.workers < 1:
            return "--workers must be 1 or more"
        if self.max_queue < 0:
            return "--max-queue must be 0 or more"
        if not 0 <= self.monitor_budget <= 1:
            return "--monitor-budget must be from 0 to 1"
        if self.log_level not in _LOG_LEVELS:
            return f"--log-level must be one of {', '.join(_LOG_LEVELS)}"
        if not all(map(_KEY.fullmatch, [*self.api_keys, *self.read_only_keys])):
            return "an API key must be printable ASCII, with no spaces, and not empty"
        if set(self.api_keys) & set(self.read_only_keys):
            return "a key is given both as a full key and as a read-only key"
        if any(tls_files) and not (self.tls_cert and self.tls_key):
            return "TLS needs both --tls-cert and --tls-key"
        if self.snapshots and not self.read_only:
            return "--snapshot needs --read-only"
        if self.snapshots and self.ray:
            return "--snapshot does not go with --ray; for more readers, start more servers on it"
        return ""


@dataclass(frozen=True, kw_only=True)
class Config(ServerSettings):
    """All that a child process is told: the settings, and what the supervisor has set up."""

    data: str = ""
    address: str = ""
    """`listen` as it was reserved: numeric, and with its real port."""
    http_address: str = ""
    """The same for `http`. Empty when there is no HTTP."""
    runtime: str = ""
    """A private folder that one server's processes share. It is empty when the server starts."""
    worker: int = 0
    """Which of the workers this child is, from 0. A replacement takes the same number."""
    ray_node: str = "local"
    """The label of the Ray node that `cluster.local_node` starts."""
    environment: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """Variables to set in the child."""

    def to_json(self) -> bytes:
        return json.dumps(vars(self)).encode()

    @staticmethod
    def from_json(text: bytes) -> "Config":
        values = json.loads(text)
        return Config(**values | {"environment": tuple(map(tuple, values["environment"]))})

    def for_shards(self) -> "Config":
        """What shard hosts take from the coordinator that creates them. It holds no secret."""
        return Config(
            monitor_budget=self.monitor_budget,
            freeze_effort=self.freeze_effort,
            log_level=self.log_level,
            log_json=self.log_json,
        )

    def socket_of(self, worker: int) -> str:
        """The Unix socket on which the HTTP gateway reaches a worker."""
        return f"{self.runtime}/{worker}.sock"

    @property
    def loaded_marker(self) -> Path:
        """A file that exists once a replica has something to serve for each of its snapshots."""
        return Path(self.runtime, "loaded")


def absolute(path: StrPath) -> str:
    return str(Path(path).expanduser().absolute())
