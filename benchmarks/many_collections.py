"""Serves many small collections under a low limit on open files.

    python -m benchmarks.many_collections [--count 10000] [--files 1024]

It times the start, measures the idle server, and then writes to and searches every collection.
"""

import argparse
import resource
import shutil
import tempfile
import time
import uuid
from contextlib import closing
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import psutil

from nearfold.client import Client
from nearfold.index.collection.cache import IDLE_SECONDS
from nearfold.index.database import Database
from nearfold.index.kernels.metric import Metric
from nearfold.index.storage import catalog
from nearfold.index.storage.data_folder import DataFolder
from nearfold.index.values.settings import Settings
from nearfold.server.processes.supervisor import Server

_DIM, _ITEMS = 16, 10
_VECTORS = np.random.default_rng(0).standard_normal((300, _DIM), np.float32)
_IDLE_SAMPLE_SECONDS = 10


def _fill(path: Path, count: int) -> None:
    """Copies one collection's folder, which spares ten thousand times a dozen syncs."""
    folder = DataFolder(path)
    with folder.claim():
        with closing(Database(DataFolder(path))) as database:
            first = database.create("c0", Settings(dim=_DIM, metric=Metric.L2))
            first.upsert([str(row) for row in range(_ITEMS)], _VECTORS[:_ITEMS])
        names = {uuid.uuid4().hex: f"c{number}" for number in range(1, count)}
        for uid in names:
            shutil.copytree(first.store.folder, folder.collections / uid)
        with closing(folder), folder.catalog.write() as connection:
            catalog.enter(connection, names)


def _items(server: Server) -> list[float]:
    with build_opener(ProxyHandler({})).open(f"http://{server.http_address}/metrics") as reply:
        lines = reply.read().decode().splitlines()
    return [float(line.split()[-1]) for line in lines if line.startswith("nearfold_items{")]


def _wait_for_metrics(server: Server, count: int, items: int) -> None:
    started = time.monotonic()
    while _items(server).count(items) < count:
        time.sleep(5)
    print(f"/metrics has every collection's count after {time.monotonic() - started:.0f} s")


def _report_idle(server: Server) -> None:
    time.sleep(IDLE_SECONDS + 5)
    processes = [psutil.Process(pid) for pid in server.pids]
    before = [sum(process.cpu_times()[:2]) for process in processes]
    time.sleep(_IDLE_SAMPLE_SECONDS)
    for process, used in zip(processes, before, strict=True):
        share = (sum(process.cpu_times()[:2]) - used) / _IDLE_SAMPLE_SECONDS
        memory = process.memory_info()
        print(
            f"  idle {process.cmdline()[-1]}: {share:.1%} of a core, {process.num_fds()} files,"
            f" {(memory.rss - memory.shared) >> 20} MiB; {used:.0f} s of CPU so far"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--files", type=int, default=1024)
    arguments = parser.parse_args()
    count = arguments.count
    resource.setrlimit(resource.RLIMIT_NOFILE, (arguments.files, arguments.files))
    with tempfile.TemporaryDirectory() as data:
        _fill(Path(data), count)
        started = time.monotonic()
        with Server(data, http="127.0.0.1:0") as server, Client(server.address) as client:
            print(f"started in {time.monotonic() - started:.1f} s")
            assert len(client.list_collections()) == count
            _wait_for_metrics(server, count, _ITEMS)
            _report_idle(server)

            started = time.monotonic()
            for number in range(count):
                collection = client.collection(f"c{number}")
                collection.upsert(["new"], _VECTORS[-1:])
                assert collection.search(_VECTORS[-1], k=1).ids[0] == "new"
            each = 1000 * (time.monotonic() - started) / count
            print(f"a write and a search on a closed collection took {each:.1f} ms")
            _wait_for_metrics(server, count, _ITEMS + 1)
            _report_idle(server)

            collection, started = client.collection("c0"), time.monotonic()
            collection.upsert(range(len(_VECTORS)), _VECTORS)
            while not collection.info().generation:
                time.sleep(0.1)
            print(f"an index was built {time.monotonic() - started:.1f} s after a write")


if __name__ == "__main__":
    main()
