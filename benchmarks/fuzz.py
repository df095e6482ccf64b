"""Sends malformed and extreme messages to every call of a server that it starts.

    python -m benchmarks.fuzz [--seconds 120] [--seed 1]

Messages are built from the descriptors. Most fields get a usable value, so that the one wild value
among them gets past the first check and deep into the engine.
"""

import argparse
import json
import math
import random
import struct
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from http.client import HTTPConnection
from typing import Any

import grpc
import numpy as np
from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection_pb2

from nearfold.client import Client
from nearfold.server.processes.supervisor import Server
from nearfold.server.rpc.methods import all_methods, path_of

METHODS = [
    *all_methods(),
    health_pb2.DESCRIPTOR.services_by_name["Health"].methods_by_name["Check"],
    *reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"].methods,
]
FAULTS = {"INTERNAL", "UNKNOWN", "DEADLINE_EXCEEDED", "UNAVAILABLE", "DATA_LOSS", "CANCELLED"}

_DIM = 8
_HANG_SECONDS = 90
_STOCK = {"fuzz-l2": 300, "fuzz-cosine": 30, "fuzz-dot": 3}
_SPARE_NAMES = ["fuzz-a", "fuzz-b", "fuzz-c"]
_FLOATS = [0.0, -0.0, -1.0, 1.0, 1e-45, 1e-30, 1e19, 3.4e38, -3.4e38, math.inf, -math.inf, math.nan]
_UNSIGNED = [0, 1, 2, 1001, 10_000, 10_001, 16_384, 2**31 - 1]
_TEXTS = ["", " ", ".", "..", "a..b", "../../x", "\0", "a\nb", "%s{0}", "'\"", "é😀", "x" * 1025]
_TEXTS += ["{", "[]", "null", '{"a":1e999}', '{"a":NaN}', '{"a":"\\ud800"}', '{"":{"":null}}']
_TEXTS += ['{"n":' + "9" * 5000 + "}", '{"a":' * 3000, "9999-12-31T23:59:60-23:59", "0000-00-00"]
_WILD: dict[int, list[Any]] = {
    Field.TYPE_FLOAT: _FLOATS,
    Field.TYPE_DOUBLE: [*_FLOATS, 5e-324, 1e-200, 1e200, 1.7e308, -1.7e308],
    Field.TYPE_INT32: [*_UNSIGNED, -1, -(2**31)],
    Field.TYPE_UINT32: [*_UNSIGNED, 2**32 - 1],
    Field.TYPE_INT64: [*_UNSIGNED, 2**63 - 1, -(2**63)],
    Field.TYPE_UINT64: [*_UNSIGNED, 2**64 - 1],
    Field.TYPE_ENUM: [0, 1, 2, 3, 99, -1],
    Field.TYPE_BOOL: [False, True],
    Field.TYPE_STRING: _TEXTS,
    Field.TYPE_BYTES: [b"", b"\0", b"\xff" * 32, b"\0" * 32, b"PK\5\6" + b"\0" * 18, b"\x7f" * 96],
}
_USUAL: dict[int, list[Any]] = {
    Field.TYPE_DOUBLE: [0.3, 0.9],
    Field.TYPE_ENUM: [1, 2],
    Field.TYPE_BOOL: [False, True],
    Field.TYPE_STRING: ["red", "2024-03-01"],
    Field.TYPE_BYTES: [b""],
}
_NEEDED = {"collection", "session", "name", "alias", "settings", "dim", "metric", "items"}
_NEEDED |= {"vectors", "rows", "values", "ids", "patches", "examples", "filters", "field", "id"}
_JSON_VALUES = ["null", "[]", "{}", "[[1]]", "1e999", "-1", '"x"', '"\\ud800"', "true", "9" * 400]


def _is_repeated(field: Field) -> bool:
    """Protobuf 5 has only `label`, and 7 has only `is_repeated`."""
    return (
        field.is_repeated if hasattr(field, "is_repeated") else field.label == Field.LABEL_REPEATED
    )


class Fuzzer:
    """Sends seeded random calls to one server, and keeps their statuses and any faults."""

    def __init__(self, server: Server, seed: int) -> None:
        self.statuses: dict[str, Counter[str]] = {method.name: Counter() for method in METHODS}
        self.faults: list[str] = []
        self._server, self._random = server, random.Random(seed)
        self._channel = grpc.insecure_channel(
            server.address, [("grpc.max_receive_message_length", -1)]
        )
        self._wildness, self._rows, self._snapshot = 0.0, 1, b""
        paths = ["n", "colour", "tags", "size.w", "missing"]
        ids = [str(number) for number in range(30)]
        payloads = ['{"n":1}', '{"colour":null,"size":{"w":2.5}}', "{}"]
        self._usable: dict[str, list[Any]] = {
            **dict.fromkeys(("id", "ids", "like", "exclude"), ids),
            **dict.fromkeys(("field", "group_by", "payload_fields"), paths),
            **dict.fromkeys(("payloads", "patches"), payloads),
            **dict.fromkeys(("name", "alias", "DropCollectionRequest.collection"), _SPARE_NAMES),
            "collection": [*_STOCK, *_STOCK, *_SPARE_NAMES[:2]],
            "Method.name": ["aqk", "aqk-parzen", "mars", "pfrl"],
            "dim": [_DIM],
            "ttl_seconds": [600.0],
            "page_token": [""],
        }

    def run(self, rounds: int) -> None:
        """Restocks what earlier calls have deleted, and then tries each call `rounds` times."""
        self._stock()
        for method in METHODS * rounds:
            self._wildness = self._random.choice([0, 0.03, 0.1, 0.3])
            self._rows = self._random.choice([1, 2, 5])
            request = GetMessageClass(method.input_type)()
            self._fill(request, depth=0)
            if method.name == "Restore" and self._random.random() < 0.8:
                request.data = self._sometimes_damaged(self._snapshot, 0.7)
            self._send(method, request)

    def close(self) -> None:
        self._channel.close()

    def _stock(self) -> None:
        numbers = np.random.default_rng(0)
        with Client(self._server.address) as client:
            sessions = self._usable["session"] = []
            for name, count in _STOCK.items():
                if name not in client.list_collections():
                    client.create_collection(name, _DIM, name.removeprefix("fuzz-"))
                payloads = [{"n": n, "colour": "red", "tags": [n % 3, "a"]} for n in range(count)]
                stocked = client.collection(name)
                stocked.upsert(range(count), numbers.normal(size=(count, _DIM)), payloads)
                sessions += [stocked.start_session(like="0").id for _ in range(3)]
            with tempfile.TemporaryDirectory() as folder:
                stocked.snapshot(f"{folder}/snapshot.zip")
                self._snapshot = np.fromfile(f"{folder}/snapshot.zip", np.uint8).tobytes()

    def _fill(self, message: Message, depth: int) -> None:
        kind, chance = message.DESCRIPTOR, self._random.random
        if kind.name == "Vector" and chance() >= self._wildness:
            message.values.extend(self._value(kind.fields[0]) for _ in range(_DIM))
            return
        chosen = {self._random.choice(oneof.fields) for oneof in kind.oneofs if oneof.fields[1:]}
        for field in kind.fields:
            if chance() < self._wildness:
                wanted = chance() < 0.5
            elif field.containing_oneof and field.containing_oneof.fields[1:]:
                wanted = field in chosen
            else:
                wanted = field.name in _NEEDED or chance() < 0.25
            if wanted and depth < 7:
                self._set(message, field, depth)
        if kind.name == "Filter" and (message.WhichOneof("condition") or "") in (
            "all_of",
            "any_of",
            "none_of",
        ):
            message.field = ""

    def _set(self, message: Message, field: Field, depth: int) -> None:
        target = getattr(message, field.name)
        if _is_repeated(field):
            wild = self._random.random() < self._wildness
            for _ in range(self._random.choice([0, 1, _DIM]) if wild else self._rows):
                if field.message_type:
                    self._fill(target.add(), depth + 1)
                else:
                    target.append(self._value(field))
        elif field.message_type:
            target.SetInParent()
            self._fill(target, depth + 1)
        else:
            setattr(message, field.name, self._value(field))

    def _value(self, field: Field) -> Any:
        if self._random.random() < self._wildness / (3 if _is_repeated(field) else 1):
            return self._random.choice(_WILD[field.type])
        if field.type == Field.TYPE_FLOAT:
            return self._random.gauss(0, 1)
        usable = self._usable.get(f"{field.containing_type.name}.{field.name}")
        usable = usable or self._usable.get(field.name) or _USUAL.get(field.type, [1, 2, 5])
        return self._random.choice(usable)

    def _sometimes_damaged(self, data: bytes, chance: float) -> bytes:
        if self._random.random() >= chance:
            return data
        at, noise = self._random.randint(0, len(data)), self._random.randbytes(3)
        huge = struct.pack("<I", 2**32 - 1)
        return data[:at] + self._random.choice([b"", noise + data[at + 3 :], huge + data[at + 4 :]])

    def _send(self, method: MethodDescriptor, request: Message) -> None:
        streams = method.client_streaming or method.server_streaming
        over_http = self._server.http_address and not streams and method.name != "Check"
        send: Callable[[MethodDescriptor, bytes], tuple[str, str]]
        if over_http and self._random.random() < 0.2:
            send, data = self._over_http, self._json(request)
        else:
            send, data = self._over_grpc, request.SerializeToString()
        data = self._sometimes_damaged(data, 0.1)
        status, details = send(method, data)
        self.statuses[method.name][status] += 1
        if status in FAULTS:
            shown = " ".join(str(request).split())[:700]
            self.faults.append(f"{method.name}: {status}: {details}\n  made from: {shown}")

    def _json(self, request: Message) -> bytes:
        fields = {k: json.dumps(v) for k, v in json_format.MessageToDict(request).items()}
        if self._random.random() < 0.3 and request.DESCRIPTOR.fields:
            name = self._random.choice(request.DESCRIPTOR.fields).json_name
            fields[name] = self._random.choice(_JSON_VALUES)
        return (
            "{" + ",".join(f'"{name}":{value}' for name, value in fields.items()) + "}"
        ).encode()

    def _over_grpc(self, method: MethodDescriptor, data: bytes) -> tuple[str, str]:
        replies: Iterable[bytes] = self._channel.stream_stream(path_of(method))(
            iter([data]), timeout=_HANG_SECONDS
        )
        try:
            list(replies)
        except grpc.RpcError as error:
            return error.code().name, error.details()
        return "OK", ""

    def _over_http(self, method: MethodDescriptor, data: bytes) -> tuple[str, str]:
        connection = HTTPConnection(self._server.http_address, timeout=_HANG_SECONDS)
        connection.request("POST", path_of(method), data, {"Content-Type": "application/json"})
        response = connection.getresponse()
        body = response.read().decode()
        connection.close()
        with suppress(ValueError):
            reply = json.loads(body)
            return ("OK", "") if response.status == 200 else (reply["code"], reply["message"])
        return "UNKNOWN", body


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as data, Server(data, http="127.0.0.1:0") as server:
        pids, fuzzer = server.pids, Fuzzer(server, arguments.seed)
        end = time.monotonic() + arguments.seconds
        while time.monotonic() < end:
            fuzzer.run(rounds=20)
        if server.pids != pids:
            fuzzer.faults.append("a process died")
    print("| Call | Sent | Answered OK | Faults |\n|---|---|---|---|")
    for name, counts in fuzzer.statuses.items():
        print(f"| {name} | {counts.total()} | {counts['OK']} | {sum(counts[s] for s in FAULTS)} |")
    print(*fuzzer.faults, sep="\n")
    raise SystemExit(bool(fuzzer.faults))


if __name__ == "__main__":
    main()
