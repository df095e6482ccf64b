"""Tries each limit, and the worst that fits within it, on a worker whose memory is capped.

    python -m benchmarks.limits [--cap-gib 4]

Linux only: it sets RLIMIT_DATA on the worker, and reads its peak memory from /proc.
"""

import argparse
import re
import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from google.protobuf.message_factory import GetMessageClass

from nearfold.client import Client
from nearfold.index import limits
from nearfold.server.processes.supervisor import Server
from nearfold.server.rpc.methods import all_methods, path_of
from nearfold.server.rpc.parsing import MAX_LIST_LENGTH, MAX_REQUEST_BYTES
from nearfold.server.services import decode_filter

_METHODS = {method.name: method for method in all_methods()}
_DIM, _ROWS = 16, 10_000
_ROW = np.ones(_DIM, np.float32).tobytes()
_VECTOR = {"packed": _ROW}


def _vectors(count: int) -> dict[str, Any]:
    return {"packed": _ROW * count, "dim": _DIM}


def _item(item_id: str = "x", payload: str = "{}") -> dict[str, Any]:
    return {"items": {"ids": [item_id], "vectors": _vectors(1), "payloads": [payload]}}


def _large_payload(over: int = 0) -> str:
    return '{"a":"' + "x" * (limits.MAX_PAYLOAD_BYTES - 8 + over) + '"}'


def _large_write() -> dict[str, Any]:
    """Four items that each have the largest payload."""
    return {"items": {"ids": [*"abcd"], "vectors": _vectors(4), "payloads": [_large_payload()] * 4}}


def _nested(levels: int) -> dict[str, Any]:
    inner = {"field": "n", "exists": True}
    return inner if levels == 1 else {"all_of": {"filters": [_nested(levels - 1)]}}


def _cases(over: int) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each limit's name, and a call that is `over` past it."""
    settings = {"dim": limits.MAX_DIM + over, "metric": 1}
    yield "dimension", "CreateCollection", {"name": "wide", "settings": settings}
    yield "k", "Search", {"vector": _VECTOR, "options": {"k": limits.MAX_K + over}}
    queries = _vectors(limits.MAX_HITS // 1000 + over)
    yield "queries times k", "SearchBatch", {"vectors": queries, "options": {"k": 1000}}
    yield "list length", "Get", {"ids": ["0"] * (MAX_LIST_LENGTH + over)}
    yield "id size", "Upsert", _item("x" * (limits.MAX_ID_BYTES + over))
    yield "payload size", "Upsert", _item("large", _large_payload(over))
    fitting = limits.MAX_REPLY_BYTES // limits.MAX_PAYLOAD_BYTES - 1
    yield "reply size", "Get", {"ids": ["large"] * (fitting + 100_000 * over)}
    depth = limits.MAX_PAYLOAD_DEPTH + over
    yield "payload depth", "Upsert", _item("deep", '{"a":' * depth + "1" + "}" * depth)
    yield "filter depth", "Count", {"filter": _nested(decode_filter.MAX_DEPTH + over)}
    values = {"values": [{"integer": n} for n in range(decode_filter.MAX_VALUES + over)]}
    yield "filter values", "Count", {"filter": {"field": "n", "one_of": values}}
    marks = [{"id": str(n)} for n in range(limits.MAX_MARKS + over)]
    yield "marks", "StartSession", {"examples": [{"vector": _VECTOR}], "relevant": marks}
    count = MAX_REQUEST_BYTES // (len(_ROW) + 8) - 100 + 200 * over
    ids = [f"{n:06}" for n in range(count)]
    yield "request size", "Upsert", {"items": {"ids": ids, "vectors": _vectors(count)}}


def _request(call: str, fields: dict[str, Any]) -> bytes:
    kind = _METHODS[call].input_type
    named = {"collection": "c"} if "collection" in kind.fields_by_name else {}
    return GetMessageClass(kind)(**named, **fields).SerializeToString()


def _empty_marks() -> bytes:
    """The request that grows most when it is parsed: 64 MiB of two-byte messages."""
    return _request("Search", {"relevant": [{}]})[-2:] * (MAX_REQUEST_BYTES // 2)


def _peak_mib(pid: int) -> int:
    """Since the last time that this was asked."""
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    return int(peak[1]) >> 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cap-gib", type=int, default=4)
    cap = parser.parse_args().cap_gib << 30
    with tempfile.TemporaryDirectory() as data, Server(data) as server:
        worker = server.pids[0]
        resource.prlimit(worker, resource.RLIMIT_DATA, (cap, cap))
        with Client(server.address) as client:
            vectors = np.random.default_rng(0).normal(size=(_ROWS, _DIM))
            client.create_collection("c", _DIM, "l2").upsert(range(_ROWS), vectors)
        channel = grpc.insecure_channel(server.address, [("grpc.max_receive_message_length", -1)])

        def report(name: str, call: str, request: bytes, copies: int = 1) -> None:
            _peak_mib(worker)
            started, send = time.monotonic(), channel.unary_unary(path_of(_METHODS[call]))
            sent = [send.future(request, timeout=300) for _ in range(copies)]
            statuses = ", ".join(sorted({each.code().name for each in sent}))
            cost = f"{time.monotonic() - started:.2f} | {_peak_mib(worker)}"
            print(f"| {name} | {statuses} | {cost} | {sent[0].details()[:90]} |", flush=True)

        print("| Case | Status | Seconds | Worker's peak, MiB | Message |\n|---|---|---|---|---|")
        report("idle", "Count", _request("Count", {}))
        report("64 MiB of empty marks", "Search", _empty_marks())
        for at, past in zip(_cases(0), _cases(1), strict=True):
            for side, (name, call, fields) in ("at", at), ("over", past):
                report(f"{name}, {side} the limit", call, _request(call, fields))
        report("500 writes of 4 MiB at once", "Upsert", _request("Upsert", _large_write()), 500)
        if server.pids[0] != worker:
            raise SystemExit("the worker died")


if __name__ == "__main__":
    main()
