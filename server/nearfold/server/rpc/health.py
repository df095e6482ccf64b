"""gRPC's own services: health, which is open to all, and reflection, which takes a key."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from grpc_health.v1 import health_pb2
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_reflection.v1alpha import reflection, reflection_pb2

from nearfold.index.errors import NotFoundError
from nearfold.rules import quoted
from nearfold.server.rpc.dispatch import Dispatcher

_HEALTH: Any = health_pb2.DESCRIPTOR.services_by_name["Health"]


class Health:
    """The health service, with one status for all of `names`. It starts as NOT_SERVING.

    grpcio's implementation writes to watchers under the lock that checks need, so one watcher who
    does not read would fail every probe.
    """

    def __init__(self, dispatcher: Dispatcher, names: Sequence[str]) -> None:
        self._names = {"", *names}
        self._serving = False
        self._watchers: set[Callable[[], None]] = set()
        dispatcher.add(_HEALTH.methods_by_name["Check"], self._check)
        dispatcher.add(_HEALTH.methods_by_name["Watch"], self._watch, subscription=True)

    def set(self, *, serving: bool) -> None:
        if serving != self._serving:
            self._serving = serving
            for tell in self._watchers.copy():
                with suppress(RuntimeError):  # There is no thread to be had.
                    threading.Thread(target=tell, daemon=True).start()

    def _check(self, request: HealthCheckRequest) -> HealthCheckResponse:
        if request.service not in self._names:
            raise NotFoundError(f"there is no service {quoted(request.service)}")
        return HealthCheckResponse(status="SERVING" if self._serving else "NOT_SERVING")

    def _watch(self, request: Any, send: Callable[..., None], on_end: Callable[..., None]) -> None:
        if request.service not in self._names:
            send(HealthCheckResponse(status="SERVICE_UNKNOWN"))
            return
        in_order = threading.Lock()

        def tell() -> None:
            with in_order:
                send(self._check(request))

        self._watchers.add(tell)
        on_end(partial(self._watchers.discard, tell))
        tell()


def add_reflection(dispatcher: Dispatcher, names: Sequence[str]) -> None:
    servicer: Any = reflection.ReflectionServicer(
        [*names, _HEALTH.full_name, reflection.SERVICE_NAME]
    )
    method: Any = reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"].methods[0]
    dispatcher.add(method, partial(servicer.ServerReflectionInfo, context=None))
