"""The process that keeps a Ray node on loopback: the whole cluster, for `--ray local`.

It goes beneath `ray.init` and `ray start`, since both start a dashboard process. Even with the
dashboard and usage reports turned off, that asks cloud metadata services where it is running.
"""

import logging
import os
import signal
import threading
from pathlib import Path
from typing import Any

from ray._private.node import Node
from ray._private.parameter import RayParams

from nearfold.index.errors import NotReadyError
from nearfold.server.child import report_ready, run_as_child
from nearfold.server.cluster.environment import (
    CATALOGUE_LABEL,
    DATA_VARIABLE,
    LOCAL,
    NODE_LABEL,
    address_file,
)
from nearfold.server.config import Config
from nearfold.server.sockets import split

_OBJECT_STORE_BYTES = 1 << 30  # Holds only calls in flight, and takes memory as it is used.
_WATCH_SECONDS = 0.2
_SETTINGS = {
    "RAY_worker_niceness": "0",  # Shards answer searches. Ray would run them below maintenance.
    "RAY_task_events_report_interval_ms": "0",  # Only the dashboard reads these.
    "RAY_enable_metrics_collection": "0",
}


class _QuietNode(Node):  # type: ignore[misc]
    def start_api_server(self, **_: Any) -> None:
        pass


def _start(config: Config) -> Node:
    """It is the head, unless `config.ray` is the address of one."""
    head, note = config.ray == LOCAL, address_file(config.runtime)
    folder = Path(
        config.runtime, "ray"
    )  # Ray opens its folders to all, but their parent is private.
    os.environ.update({**_SETTINGS, **os.environ, DATA_VARIABLE: config.data})
    settings = RayParams(
        node_ip_address="127.0.0.1",
        gcs_address=None if head else config.ray,
        # A head that replaces another takes its port, where the workers look for it.
        gcs_server_port=split(note.read_text())[1] if head and note.exists() else None,
        labels={NODE_LABEL: config.ray_node} | ({CATALOGUE_LABEL: "true"} if head else {}),
        num_cpus=0,  # Actors ask for none, and Ray would start an idle process for each.
        num_gpus=0,
        resources={"TPU": 0},  # Looking into these also goes to a metadata service.
        object_store_memory=_OBJECT_STORE_BYTES,
        temp_dir=str(folder),
        # Ray would put these so deep in `temp_dir` that their paths could be over the limit.
        plasma_store_socket_name=str(folder / f"{os.getpid()}.plasma"),
        raylet_socket_name=str(folder / f"{os.getpid()}.raylet"),
        include_log_monitor=False,
        no_monitor=True,
    )
    node = _QuietNode(settings, head=head, shutdown_at_exit=False)
    note.write_text(node.gcs_address)
    return node


def main(config: Config) -> None:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    logging.getLogger("ray").setLevel(logging.ERROR)
    try:
        node = _start(config)
    except Exception as error:  # Ray raises bare ones.
        raise NotReadyError(f"cannot start Ray: {error}") from None
    report_ready()
    while node.remaining_processes_alive() and not stopping.wait(_WATCH_SECONDS):
        pass
    node.kill_all_processes(check_alive=False, allow_graceful=True, wait=True)


if __name__ == "__main__":
    run_as_child(main)
