"""Owns a data folder and its ports, and keeps the processes that serve them running."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Self

from nearfold.index.errors import EngineError
from nearfold.index.storage.data_folder import DataFolder
from nearfold.server.child import DRAIN_SECONDS, MAINTAINER, Child, runtime_folder
from nearfold.server.cluster.environment import LOCAL, address_file, ray_environment
from nearfold.server.config import Config, ServerSettings, StrPath, absolute
from nearfold.server.sockets import reserve
from nearfold.server.tls import http_context

_WORKER = "nearfold.server.processes.worker"
_GATEWAY = "nearfold.server.gateway.app"
_LOADER = "nearfold.server.replica.snapshot_loader"
_RAY_NODE = "nearfold.server.cluster.local_node"
# Background work is safe to cut off. The gateway drains while workers still answer it, and a worker
# that closes its files last leaves no write-ahead log behind.
_STOPPING_ORDER = (_LOADER, MAINTAINER, _GATEWAY, _WORKER, _RAY_NODE)
_WATCH_SECONDS = 0.5
_EXIT_SECONDS = DRAIN_SECONDS + 3


class StartError(Exception):
    """The server could not start. The message says why."""


@dataclass(frozen=True)
class Server(ServerSettings):
    """Serves the data folder at `path` for the length of a `with` block.

    The work is done in child processes, so it takes neither the caller's GIL nor its thread pools.
    The keywords are the flags of `nearfold serve`, which docs/operations.md describes. By default
    there is one worker on a free loopback port, and no HTTP.
    """

    path: StrPath
    _children: list[Child] = field(default_factory=list, init=False, repr=False, hash=False)
    _resources: ExitStack = field(default_factory=ExitStack, init=False, repr=False)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def address(self) -> str:
        """HOST:PORT for gRPC. Empty until the server has started."""
        return self._children[0].config.address if self._children else ""

    @property
    def http_address(self) -> str:
        """The same for HTTP. Empty when there is none."""
        return self._children[0].config.http_address if self._children else ""

    @property
    def pids(self) -> list[int]:
        """The child processes: a local Ray node if any, then workers, and maintenance last."""
        return [child.process.pid for child in self._children]

    def start(self) -> Self:
        """Returns once calls are being answered. Raises `StartError` if they cannot be."""
        with ExitStack() as resources:
            config, children = self._claim(resources), self._children
            children.clear()
            resources.callback(self._stop_children)
            if config.ray == LOCAL:
                children.append(node := Child(_RAY_NODE, config))
                _await_ready(node)
                config = replace(config, ray=address_file(config.runtime).read_text())
            children.extend(Child(_WORKER, replace(config, worker=n)) for n in range(self.workers))
            if config.http_address:
                children.append(Child(_GATEWAY, config))
            if config.snapshots:
                children.append(Child(_LOADER, config))
            # Workers wait for the loader, and the gateway for them: the cause must fail first.
            awaited = [child for child in children if child.module != _RAY_NODE]
            awaited.sort(key=lambda child: child.module != _LOADER)
            if not config.ray:  # On Ray, each shard host has its own.
                children.append(Child(MAINTAINER, config))
            resources.enter_context(self._watching(awaited))
            for child in awaited:
                _await_ready(child)
            awaited.clear()
            self._resources.enter_context(resources.pop_all())
        return self

    def stop(self) -> None:
        """Lets calls in progress finish, for a few seconds, and then releases the folder."""
        self._resources.close()

    def _claim(self, resources: ExitStack) -> Config:
        """Checks the settings, and holds the ports and the data folder in `resources`."""
        if fault := self.fault():
            raise StartError(fault)
        settings = {each.name: getattr(self, each.name) for each in fields(ServerSettings)}
        config = Config(**settings, data=absolute(self.path))
        if self.tls_cert:
            files = ", ".join(
                str(f) for f in (self.tls_cert, self.tls_key, self.tls_client_ca) if f
            )
            advice = "; they must be PEM files, with the certificate's own key and no password"
            with _explaining(f"cannot set up TLS from {files}: ", advice):
                http_context(config)
        if self.ray:
            with _explaining(f"cannot use Ray at {self.ray}: "):
                config = replace(config, environment=tuple(ray_environment(self.ray).items()))

        def hold(listen: str) -> str:
            guarded = self.api_keys or self.read_only_keys or self.no_auth
            with _explaining(f"cannot listen on {listen}: "):
                return resources.enter_context(reserve(listen, loopback_only=not guarded))

        address = hold(self.listen)
        http_address = hold(self.http) if self.http and self.http != "off" else ""
        with _explaining():
            resources.enter_context((folder := DataFolder(Path(config.data))).claim())
            if self.ray and any(folder.collections.iterdir()):
                raise StartError(
                    f"{config.data} holds collections that --ray would not serve; use another"
                    " folder, and move them with `nearfold snapshot` and `nearfold restore`"
                )
            runtime = resources.enter_context(runtime_folder())
        return replace(config, address=address, http_address=http_address, runtime=runtime)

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


def _await_ready(child: Child) -> None:
    if failure := child.wait_until_ready():
        raise StartError(failure)


@contextmanager
def _explaining(before: str = "", after: str = "") -> Iterator[None]:
    """Turns a failure in the block into a `StartError`, with text around its message."""
    try:
        yield
    except (EngineError, OSError, ValueError) as error:
        raise StartError(f"{before}{error}{after}") from None
