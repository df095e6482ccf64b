"""Owns a data folder and its ports, and keeps the processes that serve them running."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

from nearfold.index.errors import EngineError
from nearfold.index.storage.data_folder import DataFolder
from nearfold.server.child import DRAIN_SECONDS, MAINTAINER, Child, runtime_folder
from nearfold.server.cluster.environment import LOCAL, address_file, ray_environment
from nearfold.server.config import DEFAULT_MAX_QUEUE, DEFAULT_MONITOR_BUDGET, Config
from nearfold.server.sockets import reserve
from nearfold.server.tls import http_context

_WORKER, _GATEWAY = "nearfold.server.processes.worker", "nearfold.server.gateway.app"
_FOLLOWER, _RAY_NODE = (
    "nearfold.server.replica.snapshot_loader",
    "nearfold.server.cluster.local_node",
)
# Background work is safe to cut off. The gateway drains while workers still answer it, and a worker
# that closes its files last leaves no write-ahead log behind.
_STOPPING_ORDER = (_FOLLOWER, MAINTAINER, _GATEWAY, _WORKER, _RAY_NODE)
_WATCH_SECONDS = 0.5
_EXIT_SECONDS = DRAIN_SECONDS + 3

_Path = str | os.PathLike[str]


class StartError(Exception):
    """The server could not start. The message says why."""


class Server:
    """Serves the data folder at `path` for the length of a `with` block.

    The work is done in child processes, so it takes neither the caller's GIL nor its thread pools.
    The keywords are the flags of `nearfold serve`, which docs/operations.md describes. By default
    there is one worker on a free loopback port, and no HTTP.
    """

    address: str
    """HOST:PORT for gRPC, once the server has started."""
    http_address: str
    """The same for HTTP. Empty when there is none."""

    def __init__(
        self,
        path: _Path,
        *,
        listen: str = "127.0.0.1:0",
        http: str | None = None,
        workers: int = 1,
        api_keys: Iterable[str] = (),
        read_only_keys: Iterable[str] = (),
        no_auth: bool = False,
        allowed_hosts: Iterable[str] = (),
        tls_cert: _Path | None = None,
        tls_key: _Path | None = None,
        tls_client_ca: _Path | None = None,
        max_queue: int = DEFAULT_MAX_QUEUE,
        read_only: bool = False,
        snapshots: Iterable[_Path] = (),
        monitor_budget: float = DEFAULT_MONITOR_BUDGET,
        freeze_effort: bool = False,
        log_level: str = "WARNING",
        log_json: bool = False,
        ray: str | None = None,
    ) -> None:
        if any(isinstance(v, str) for v in (api_keys, read_only_keys, allowed_hosts, snapshots)):
            raise TypeError("keys, hosts and snapshots are lists; put a single one in brackets")
        self._no_auth = no_auth
        self._asked = Config(
            data=_absolute(path),
            address=listen,
            runtime="",
            http_address=http or "",
            workers=workers,
            api_keys=tuple(api_keys),
            read_only_keys=tuple(read_only_keys),
            allowed_hosts=tuple(host.lower() for host in allowed_hosts),
            tls_cert=_absolute(tls_cert) if tls_cert else "",
            tls_key=_absolute(tls_key) if tls_key else "",
            tls_client_ca=_absolute(tls_client_ca) if tls_client_ca else "",
            max_queue=max_queue,
            read_only=read_only,
            snapshots=tuple(map(_absolute, snapshots)),
            monitor_budget=monitor_budget,
            freeze_effort=freeze_effort,
            log_level=log_level.upper(),
            log_json=log_json,
            ray=ray or "",
        )
        self._children: list[Child] = []
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def pids(self) -> list[int]:
        """The child processes: a local Ray node if any, then workers, and maintenance last."""
        return [child.process.pid for child in self._children]

    def start(self) -> Self:
        """Returns once calls are being answered. Raises `StartError` if they cannot be."""
        with ExitStack() as resources:
            config = self._claim(resources)
            self.address, self.http_address = config.address, config.http_address
            self._children = []
            resources.callback(self._stop_children)
            if config.ray == LOCAL:
                config = self._start_ray(config)
            for number in range(config.workers):
                self._children.append(Child(_WORKER, replace(config, worker=number)))
            if config.http_address:
                self._children.append(Child(_GATEWAY, config))
            if config.snapshots:
                self._children.append(Child(_FOLLOWER, config))
            # Workers wait for the follower, and the gateway for them: the cause must fail first.
            awaited = [child for child in self._children if child.module != _RAY_NODE]
            awaited.sort(key=lambda child: child.module != _FOLLOWER)
            if not config.ray:  # Each store has its own.
                self._children.append(Child(MAINTAINER, config))
            resources.enter_context(self._watching(awaited))
            for child in awaited:
                if failure := child.wait_until_ready():
                    raise StartError(failure)
            awaited.clear()
            self._resources = resources.pop_all()
        return self

    def stop(self) -> None:
        """Lets calls in progress finish, for a few seconds, and then releases the folder."""
        self._resources.close()

    def _start_ray(self, config: Config) -> Config:
        self._children.append(node := Child(_RAY_NODE, config))
        if failure := node.wait_until_ready():
            raise StartError(failure)
        return replace(config, ray=address_file(config.runtime).read_text())

    def _claim(self, resources: ExitStack) -> Config:
        asked = self._asked
        if fault := asked.fault():
            raise StartError(fault)
        if asked.tls_cert:
            try:
                http_context(asked)
            except OSError as error:
                files = ", ".join(
                    filter(None, (asked.tls_cert, asked.tls_key, asked.tls_client_ca))
                )
                raise StartError(
                    f"cannot set up TLS from {files}: {error}; they must be PEM files, with the"
                    " certificate's own key and no password"
                ) from None

        if asked.ray:
            try:
                asked = replace(asked, environment=tuple(ray_environment(asked.ray).items()))
            except (OSError, ValueError) as error:
                raise StartError(f"cannot use Ray at {asked.ray}: {error}") from None

        def hold(listen: str) -> str:
            guarded = asked.api_keys or asked.read_only_keys or self._no_auth
            try:
                return resources.enter_context(reserve(listen, loopback_only=not guarded))
            except (OSError, ValueError) as error:
                raise StartError(f"cannot listen on {listen}: {error}") from None

        address, http_address = hold(asked.address), asked.http_address and hold(asked.http_address)
        try:
            resources.enter_context((folder := DataFolder(Path(asked.data))).claim())
            if asked.ray and any(folder.collections.iterdir()):
                raise StartError(
                    f"{asked.data} holds collections that --ray would not serve; use another"
                    " folder, and move them with `nearfold snapshot` and `nearfold restore`"
                )
            runtime = resources.enter_context(runtime_folder())
        except (EngineError, OSError) as error:
            raise StartError(str(error)) from None
        return replace(asked, address=address, http_address=http_address, runtime=runtime)

    @contextmanager
    def _watching(self, spared: list[Child]) -> Iterator[None]:
        """Replaces children that die, but not those in `spared`, whose death fails the start."""
        stopping = threading.Event()

        def watch() -> None:
            while not stopping.wait(_WATCH_SECONDS):
                for child in self._children:
                    if child not in spared:
                        child.keep_running()

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            stopping.set()
            watcher.join()

    def _stop_children(self) -> None:
        for module in _STOPPING_ORDER:
            group = [child for child in self._children if child.module == module]
            for child in group:
                child.process.terminate()
            for child in group:
                child.reap(_EXIT_SECONDS)


def _absolute(path: _Path) -> str:
    return str(Path(path).expanduser().absolute())
