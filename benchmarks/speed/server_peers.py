"""Redis vector sets and Chroma. Each searches a cached folder and ingests into a fresh one."""

import subprocess
import threading
from base64 import b64encode
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from http.client import HTTPConnection
from pathlib import Path
from time import perf_counter
from typing import Any

import msgspec
import numpy as np

from benchmarks.speed.faiss_peers import WIDEST_EF
from benchmarks.speed.graph_peers import DATABASE_EF_CONSTRUCTION, LINKS, ROWS_PER_WRITE, library
from benchmarks.speed.ours import COLLECTION
from benchmarks.speed.peer import NotRunError, Search, Setting
from benchmarks.speed.problem import K, Problem, padded, payload_of
from benchmarks.speed.processes import HOST, Running, program, serve, wait_until

_CHROMA_COLLECTIONS = "/api/v2/tenants/default_tenant/databases/default_database/collections"


class Redis:
    """VSIM in one pipeline, on the server's main thread (NOTHREAD), which costs it least."""

    kernels, reranks, widest = (0,), False, WIDEST_EF

    def __init__(self, problem: Problem, stack: ExitStack, quantization: str = "Q8") -> None:
        if problem.metric != "cosine":
            raise NotRunError("vector sets know only cosine; give `--metric cosine`")
        self._problem, self._stack, self._quantization = problem, stack, quantization
        self._program = program("redis-server", "install Redis 8 from conda-forge")
        self._redis = library("redis")
        self.version = _output(self._program, "--version").split("v=")[1].split()[0]
        if int(self.version.split(".")[0]) < 8:
            raise NotRunError(f"redis-server is {self.version}; vector sets came with 8")
        self.name = f"redis-{self.version}-{quantization}-{LINKS}-{DATABASE_EF_CONSTRUCTION}"

    @property
    def server(self) -> Running:
        return self._opened[0]

    def tuned(self, setting: Setting) -> Search:
        client, options = self._opened[1], ("COUNT", K, "EF", setting.width, "NOTHREAD")

        def search(queries: np.ndarray) -> list:
            pipeline = client.pipeline(transaction=False)
            for query in queries:
                pipeline.execute_command("VSIM", COLLECTION, "FP32", query.tobytes(), *options)
            return pipeline.execute()

        return search

    def command(self, setting: Setting, query: np.ndarray) -> tuple:
        """One search, whose reply has each hit's id, score and payload."""
        options = "WITHSCORES", "WITHATTRIBS", "COUNT", K, "EF", setting.width, "NOTHREAD"
        return "VSIM", COLLECTION, "FP32", query.tobytes(), *options

    def rows_of(self, answer: Any) -> np.ndarray:
        return padded(answer)

    def describe(self, setting: Setting) -> str:
        return f"{self.version}, M {LINKS}, {self._quantization}, ef {setting.width}"

    def ingest(self, folder: Path) -> float:
        """Seconds until every row is in the graph and in the synced append-only file."""
        with self._serve(folder, "--appendonly", "yes", "--appendfsync", "always") as (_, client):
            began = perf_counter()
            self._fill(client)
            return perf_counter() - began

    @cached_property
    def _opened(self) -> tuple[Running, Any]:
        return self._stack.enter_context(self._serve(self._problem.cached(self.name, self._build)))

    def _build(self, folder: Path) -> None:
        with self._serve(folder) as (_, client):
            self._fill(client)
            client.save()

    def _fill(self, client: Any) -> None:
        rows, pipeline = self._problem.peer_rows, client.pipeline(transaction=False)
        options = self._quantization, "M", LINKS, "EF", DATABASE_EF_CONSTRUCTION
        for number, row in enumerate(rows):
            item = row.tobytes(), number, "SETATTR", msgspec.json.encode(payload_of(number))
            pipeline.execute_command("VADD", COLLECTION, "FP32", *item, *options)
            if len(pipeline) == ROWS_PER_WRITE:
                pipeline.execute()
        pipeline.execute()
        _check_count("Redis", client.execute_command("VCARD", COLLECTION), len(rows))

    @contextmanager
    def _serve(self, folder: Path, *more: str) -> Iterator[tuple[Running, Any]]:
        folder.mkdir(exist_ok=True)
        words = [self._program, "--bind", HOST, "--dir", folder, "--save", "", *more]
        words += ["--auto-aof-rewrite-percentage", 0, "--rdbcompression", "no"]
        with (
            serve(lambda port: [*words, "--port", port]) as server,
            self._redis.Redis(HOST, server.port, socket_timeout=None) as client,
        ):

            def loaded() -> bool:
                with suppress(self._redis.BusyLoadingError):
                    return not client.info("persistence")["loading"]
                return False

            wait_until(loaded)
            yield server, client


class Chroma:
    """Spoken to over its HTTP API, as its own client does, so that it needs no import here."""

    kernels, reranks, widest = (0,), False, WIDEST_EF

    def __init__(self, problem: Problem, stack: ExitStack) -> None:
        self._problem, self._running = problem, stack.enter_context(ExitStack())
        self._program = program("chroma", "install chromadb in an environment of its own")
        self.version = _output(self._program, "--version").split()[-1]
        self.name = f"chroma-{self.version}-{LINKS}-{DATABASE_EF_CONSTRUCTION}"
        self._width: int | None = None

    def tuned(self, setting: Setting) -> Search:
        """Chroma reads ef when it loads an index, so a new one takes a restart."""
        if self._width != setting.width:
            self._running.close()
            folder = self._problem.cached(self.name, self.ingest)
            self.server = self._running.enter_context(self._serve(folder))
            self._path = _collection(self.server, "GET", f"/{COLLECTION}")
            change = {"new_configuration": {"hnsw": {"ef_search": setting.width}}}
            _request(self.server, "PUT", self._path, change)
            self._width, self._connections = setting.width, threading.local()
        return lambda queries: self.send(self.encode(queries))

    def encode(self, queries: np.ndarray) -> bytes:
        include = ["distances", "metadatas"]
        body = {"query_embeddings": queries.tolist(), "n_results": K, "include": include}
        return msgspec.json.encode(body)

    def send(self, body: bytes) -> bytes:
        """Each calling thread keeps a connection."""
        if not hasattr(self._connections, "own"):
            self._connections.own = HTTPConnection(self.server.address)
        return _exchange(self._connections.own, "POST", f"{self._path}/query", body)

    def rows_of(self, answer: bytes) -> np.ndarray:
        return padded(msgspec.json.decode(answer)["ids"])

    def describe(self, setting: Setting) -> str:
        return f"CLI {self.version}, M {LINKS}, ef {setting.width}"

    def ingest(self, folder: Path) -> float:
        """Seconds until every add has returned, and a query after them."""
        rows = self._problem.peer_rows
        space = "l2" if self._problem.metric == "l2" else "ip"
        hnsw = {
            "space": space,
            "max_neighbors": LINKS,
            "ef_construction": DATABASE_EF_CONSTRUCTION,
        }
        with self._serve(folder) as server:
            settings = {"name": COLLECTION, "configuration": {"hnsw": hnsw}}
            path = _collection(server, "POST", "", settings)
            began = perf_counter()
            for start in range(0, len(rows), ROWS_PER_WRITE):
                packed = [b64encode(row).decode() for row in rows[start : start + ROWS_PER_WRITE]]
                ids = [str(start + row) for row in range(len(packed))]
                payloads = [payload_of(int(item)) for item in ids]
                body = {"ids": ids, "embeddings": packed, "metadatas": payloads}
                _request(server, "POST", f"{path}/add", body)
            _request(server, "POST", f"{path}/query", msgspec.json.decode(self.encode(rows[-1:])))
            seconds = perf_counter() - began
            _check_count("Chroma", _request(server, "GET", f"{path}/count"), len(rows))
            return seconds

    def _serve(self, folder: Path) -> Any:
        words = [self._program, "run", "--path", folder, "--host", HOST]
        return serve(lambda port: [*words, "--port", port])


def _collection(server: Running, method: str, suffix: str, body: object = None) -> str:
    found = _request(server, method, _CHROMA_COLLECTIONS + suffix, body)
    return f"{_CHROMA_COLLECTIONS}/{found['id']}"


def _request(server: Running, method: str, path: str, body: object = None) -> Any:
    with closing(HTTPConnection(server.address)) as connection:
        return msgspec.json.decode(
            _exchange(connection, method, path, body and msgspec.json.encode(body))
        )


def _exchange(connection: HTTPConnection, method: str, path: str, body: bytes | None) -> bytes:
    connection.request(method, path, body, {"Content-Type": "application/json"})
    reply = connection.getresponse()
    text = reply.read()
    if reply.status >= 300:
        raise RuntimeError(f"Chroma answered {method} {path} with {reply.status}: {text!r}")
    return text


def _output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def _check_count(peer: str, stored: int, sent: int) -> None:
    if stored != sent:
        raise RuntimeError(f"{peer} holds {stored} of the {sent} rows that it was sent")
