"""Writes the files beside it. Only commit e69c5cb may run it: see README.md."""

import gzip
import json
import os
import shutil
import signal
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from nearfold.client import Client
from nearfold.server.processes.supervisor import Server

HERE = Path(__file__).parent
rng = np.random.default_rng(1)


class Mirrored:
    """A collection, and a dictionary of what it was told to hold."""

    def __init__(self, client, name, **settings):
        self.collection = client.create_collection(name, **settings)
        self.settings, self.items = settings, {}

    def upsert(self, ids, payload):
        vectors = rng.integers(-999, 1000, (len(ids), self.settings["dim"])) / 64
        payloads = [payload(number) for number in range(len(ids))]
        self.collection.upsert(ids, vectors, payloads)
        for item, vector, fields in zip(ids, vectors.tolist(), payloads, strict=True):
            self.items[str(item)] = {"vector": vector, "payload": fields}

    def patch(self, ids, **fields):
        self.collection.patch(ids, fields)
        for item in map(self.items.get, map(str, ids)):
            merged = item["payload"] | fields
            gone = {key for key, value in fields.items() if value is None}
            item["payload"] = {key: value for key, value in merged.items() if key not in gone}

    def delete(self, ids):
        assert self.collection.delete(ids) == len(ids)
        for item in ids:
            del self.items[str(item)]


class Played:
    """A session, and what the server said of it after each round."""

    def __init__(self, session):
        self.session, self.rounds = session, []
        self.note()

    def play(self, *marks, **more):
        self.session.feedback(*marks, **more)
        self.note()

    def note(self):
        marks = {
            kind: [[mark.id, mark.vector.tolist()] for mark in given]
            for kind, given in vars(self.session.marks()).items()
        }
        page = self.session.page
        self.rounds.append(
            {
                "ids": list(page.ids),
                "relevance": page.relevance.tolist(),
                "payloads": page.payloads,
                "marks": marks,
            }
        )


def photo(number):
    return {
        "year": 2000 + number % 25,
        "tags": ["cat", "dog", "fox"][: number % 4],
        "camera": {"make": ["Nikon", "Leica"][number % 2], "f": 1.4 + number % 3},
        "taken": f"2024-03-{1 + number % 28:02}",
    }


def fill(client):
    photos = Mirrored(client, "photos", dim=8, metric="cosine", reduced_dim=4, m=10)
    photos.upsert(range(400), photo)
    queries = (rng.integers(-999, 1000, (5, 8)) / 64).tolist()
    photos.collection.build_index(queries)
    photos.patch(range(0, 400, 7), seen=True, taken=None)
    photos.delete(range(1, 400, 3))
    photos.collection.build_index()
    assert photos.collection.info().deleted == 0  # It has been compacted.
    photos.upsert([0, 2, 3, "é/\N{CAT}", "a b"], lambda n: {"big": 2**63 - 1 - n, "no": None})
    photos.delete([5, 6])

    scales, columns = [0.25, 3.0, 1000.0], ["length", "width", "mass"]
    flowers = Mirrored(client, "flowers", dim=3, metric="l2", scales=scales, columns=columns)
    flowers.upsert(range(40), lambda n: {"kind": n % 3})
    flowers.patch([1, 2], note="pressed")

    words = Mirrored(client, "words", dim=5, metric="dot", projection="free", weight_threshold=0.1)
    words.upsert(list("abcdefg"), lambda _: {})
    empty = Mirrored(client, "empty", dim=2, metric="l2")
    Mirrored(client, "dropped", dim=2, metric="l2").upsert([1], lambda _: {})
    client.drop_collection("dropped")
    client.set_alias("live", "words")
    client.set_alias("live", "photos")
    client.set_alias("garden", "flowers")
    return {"photos": photos, "flowers": flowers, "words": words, "empty": empty}, queries


def play(client):
    where = {
        "year": {"$gte": 2003, "$lt": 2022},
        "camera.make": {"$in": ["Nikon", "Canon"]},
        "$or": [{"tags": "cat"}, {"seen": {"$exists": True}}, {"taken": {"$lt": "2024-03-05"}}],
        "$not": {"year": 2010},
    }
    options = {"k": 6, "ttl": None}
    filtered = Played(
        client.collection("live").start_session(like=8, where=where, exclude=[14, 18], **options)
    )
    first = filtered.session.page.ids
    filtered.play(first[:2], first[-2:])
    filtered.play([np.arange(8) / 4], withdraw=first[:1], request_id="once")
    filtered.play(irrelevant=filtered.session.page.ids[:1], only_unseen=True)

    options |= {"method": "mars", "group_by": "kind", "with_payloads": ["kind"], "ttl": 1e10}
    grouped = Played(
        client.collection("garden").start_session([1, 2, 3], like=4, include_judged=True, **options)
    )
    grouped.play([7, 9], [11])
    return {"filtered": filtered, "grouped": grouped}


def main(scratch):
    with Server(scratch / "data") as server, Client(server.address) as client:
        collections, queries = fill(client)
    with Server(scratch / "data") as server, Client(server.address) as client:
        for name, each in collections.items():
            each.collection = client.collection(name)
        collections["photos"].upsert([9, "late"], photo)
        collections["photos"].patch([11, 12], year=1999)
        collections["photos"].delete([15])
        sessions = play(client)
        for name in ("photos", "flowers"):
            client.collection(name).snapshot(HERE / f"{name}.zip")
        for pid in server.pids:  # The folder is copied as a kill leaves it, with commits in logs.
            os.kill(pid, signal.SIGSTOP)
        shutil.copytree(scratch / "data", scratch / "copy")
        for pid in server.pids:
            os.kill(pid, signal.SIGCONT)
    with zipfile.ZipFile(HERE / "data.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted((scratch / "copy").rglob("*")):
            archive.write(path, path.relative_to(scratch / "copy"))
    expected = {
        "collections": {
            name: {"settings": each.settings, "items": each.items}
            for name, each in collections.items()
        },
        "queries": queries,
        "sessions": {
            name: {"id": each.session.id, "ttl": each.session.ttl, "rounds": each.rounds}
            for name, each in sessions.items()
        },
    }
    (HERE / "expected.json.gz").write_bytes(gzip.compress(json.dumps(expected).encode()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
