"""A process that answers gRPC calls."""

import signal
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import partial
from pathlib import Path

import grpc

from nearfold.index.database import AnyDatabase, Database
from nearfold.index.storage.data_folder import DataFolder
from nearfold.server import sockets
from nearfold.server.background.refresh import keep_up, warm_up
from nearfold.server.child import DRAIN_SECONDS, report_ready, run_as_child
from nearfold.server.cluster.base import Cluster
from nearfold.server.cluster.database import ClusterDatabase
from nearfold.server.cluster.environment import IN_PROCESS
from nearfold.server.cluster.in_process import InProcessCluster
from nearfold.server.cluster.stats import keep_publishing
from nearfold.server.config import Config
from nearfold.server.periodic import Periodic
from nearfold.server.replica.copies import CopyNotes, noting
from nearfold.server.rpc.dispatch import Dispatcher
from nearfold.server.rpc.health import Health, add_reflection
from nearfold.server.rpc.parsing import MAX_REQUEST_BYTES
from nearfold.server.services import services_of
from nearfold.server.tls import grpc_credentials

_POLL_SECONDS = 0.05
_CONNECTION_CHECK_SECONDS = 0.5
_OPTIONS = [
    ("grpc.so_reuseport", 1),
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    # A queued call holds only this much of its request: flow control holds back the rest.
    ("grpc.http2.lookahead_bytes", 64 << 10),
    ("grpc.http2.bdp_probe", 0),
    # No compression: vectors gain nothing by it, and a small message could inflate past any limit.
    ("grpc.compression_enabled_algorithms_bitset", 1),
    # gRPC refuses calls that Python has yet to see, health checks too, when this many are pending.
    ("grpc.server.max_pending_requests", 10_000),
    ("grpc.server.max_pending_requests_hard_limit", 20_000),
    # Finds callers that vanished in mid-call, and lets the others keep idle connections alive.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    # A connection that never speaks would stay for two minutes.
    ("grpc.server_handshake_timeout_ms", 10_000),
]


def serve(config: Config) -> None:
    if config.ray:
        with _joined(config) as joined:
            cluster = ClusterDatabase(joined, Path(config.data))
            _serve(
                cluster,
                config,
                lambda _: cluster.warm_up(),
                lambda periodic, _: keep_publishing(cluster, config, periodic),
            )
        return
    with closing(Database(DataFolder(Path(config.data)))) as database:
        _serve(
            database,
            config,
            partial(warm_up, database, worker=config.worker),
            partial(keep_up, database, config),
        )


def _joined(config: Config) -> AbstractContextManager[Cluster]:
    if config.ray == IN_PROCESS:
        return nullcontext(InProcessCluster(Path(config.data), config.for_shards()))
    from nearfold.server.cluster.ray_cluster import joined  # Ray is an extra, and slow to import.

    return joined(config)


def _serve(
    database: AnyDatabase,
    config: Config,
    prepare: Callable[[Periodic], None],
    background: Callable[[Periodic, Callable[[], bool]], None],
) -> None:
    periodic = Periodic()
    signal.signal(signal.SIGTERM, lambda *_: periodic.stopping.set())
    dispatcher, stopped, names = Dispatcher(config), threading.Event(), []
    notes = CopyNotes(config.runtime) if config.snapshots else None
    for service in services_of(database, config):
        names.append(service.descriptor.full_name)
        for method in service.descriptor.methods:
            answer = getattr(service, method.name)
            if notes:
                answer = noting(method, answer, database.catalog, notes)
            dispatcher.add(method, answer)
    add_reflection(dispatcher, names)
    health = Health(dispatcher, names)
    server = listen(dispatcher, config, stopped)

    while dispatcher.loading and not periodic.stopping.wait(_POLL_SECONDS):
        dispatcher.loading = not config.loaded_marker.exists()
    prepare(periodic)

    def update_health() -> None:
        with periodic.attempt("reading the notes on damage"):
            health.set(serving=not (notes and notes.damaged()))

    update_health()
    report_ready()

    thread = threading.Thread(target=background, args=(periodic, dispatcher.is_shedding))
    thread.start()
    while thread.is_alive() and not periodic.stopping.is_set():
        thread.join(_POLL_SECONDS)
        update_health()
    health.set(serving=False)
    server.stop(DRAIN_SECONDS).wait()
    stopped.set()
    thread.join()


def listen(dispatcher: Dispatcher, config: Config, stopped: threading.Event) -> grpc.Server:
    """Starts the gRPC server, and the threads that guard it until `stopped`."""
    limits = [  # Each listener counts its own connections, so the gateway's way in stays open.
        ("grpc.max_allowed_incoming_connections", sockets.max_connections()),
        ("grpc.max_connection_idle_ms", round(1000 * sockets.IDLE_SECONDS)),
    ]
    server = grpc.server(dispatcher.inline, [dispatcher], options=_OPTIONS + limits)
    if config.tls_cert:
        port = server.add_secure_port(config.address, grpc_credentials(config))
    else:
        port = server.add_insecure_port(config.address)
    if config.http_address:
        server.add_insecure_port(f"unix:{config.socket_of(config.worker)}")

    def free_connections(stopped: threading.Event) -> None:
        while not stopped.wait(_CONNECTION_CHECK_SECONDS):
            with suppress(OSError):  # No descriptor is left to list them with.
                sockets.close_idlest(port, dispatcher.busy_ports)

    for guard in dispatcher.watchdog.run, free_connections:
        threading.Thread(target=guard, args=(stopped,), daemon=True).start()
    server.start()
    return server


if __name__ == "__main__":
    run_as_child(serve)
