"""Kills a real server at seeded random points, and checks every item after each kill.

python -m benchmarks.kills [--kills 200] [--servers 1] [--seed 0]
"""

import argparse
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

from benchmarks.common import print_markdown
from nearfold.client import Client, UnavailableError
from nearfold.index.storage.task_status import TaskStatus

VICTIMS = ("every process", "a worker", "the maintainer", "the supervisor")
AIMS = ("writing", "building", "compacting")

_DIM = 16
_IDS_PER_WRITER = 400
_GROUPS = 12
_TIMEOUT_SECONDS = 150
_SUPERVISOR = """
import json, logging, sys
from nearfold.server import Server
logging.disable()
with Server(sys.argv[1], log_level="ERROR") as server:
    for _ in sys.stdin:
        print(json.dumps([server.address, server.pids]), flush=True)
"""


class Processes:
    """A server whose supervisor is a process of its own, so that it too can be killed."""

    def __init__(self, folder):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self._supervisor = subprocess.Popen([sys.executable, "-c", _SUPERVISOR, folder], **pipes)
        self.address, _ = self._describe()

    def pids(self, victim):
        supervisor, children = [self._supervisor.pid], self._describe()[1]
        choices = (supervisor + children, children[:1], children[-1:], supervisor)
        return choices[VICTIMS.index(victim)]

    def client(self):
        return Client(self.address, retry_for=0)  # A retry would hide what the kill left.

    def close(self):
        self._supervisor.communicate()

    def _describe(self):
        self._supervisor.stdin.write(b"\n")
        return json.loads(self._supervisor.stdout.readline())


class Writer:
    """Changes the items that it alone owns, and remembers what the server acknowledged."""

    def __init__(self, number, seed):
        self.number = number
        self.items = {}
        """Id -> (the vector's bytes, the payload)."""
        self.in_doubt = None
        """The kind of request that got no answer, and the items if it was carried out."""
        self.acknowledged = 0
        self._ids = [f"{number}-{each}" for each in range(_IDS_PER_WRITER)]
        self._rng = np.random.default_rng([seed, number])

    def run(self, collection, stopping, *, leave_dead_rows):
        with suppress(UnavailableError):
            while not stopping.is_set():
                self.step(collection, leave_dead_rows=leave_dead_rows)
                time.sleep(0.004)  # Or maintenance, at its low priority, would hardly run.

    def step(self, collection, *, leave_dead_rows):
        kind, after, send = self._plan(collection, leave_dead_rows)
        self.in_doubt = kind, after
        send()
        self.items, self.in_doubt = after, None
        self.acknowledged += 1

    def settle(self, stored):
        """Checks the stored items, and says what became of the request that got no answer."""
        mine = {key: item for key, item in stored.items() if key.startswith(f"{self.number}-")}
        (kind, after), self.in_doubt = self.in_doubt or (None, self.items), None
        assert mine in (self.items, after), f"writer {self.number} lost a write, or half of one"
        outcome = "absent" if mine == self.items else "whole"
        self.items = mine
        return kind and (kind, outcome)

    def _plan(self, collection, leave_dead_rows):
        rng, items = self._rng, self.items
        chosen = rng.choice(self._ids, rng.integers(1, 100), replace=False).tolist()
        present = [key for key in chosen if key in items]
        new = chosen if leave_dead_rows else [key for key in chosen if key not in items]
        draw = rng.random() * (1 if leave_dead_rows else 0.75)
        if draw < 0.5 and new:
            vectors = rng.normal(size=(len(new), _DIM)).astype(np.float32)
            groups = rng.integers(_GROUPS, size=len(new)).tolist()
            payloads = [{"writer": self.number, "group": group} for group in groups]
            added = dict(zip(new, zip(map(bytes, vectors), payloads, strict=True), strict=True))
            return "upsert", items | added, lambda: collection.upsert(new, vectors, payloads)
        if draw < 0.75:
            patch = {"stamp": int(rng.integers(1 << 62))}
            patched = {key: (items[key][0], items[key][1] | patch) for key in present}
            return "patch", items | patched, lambda: collection.patch(present, patch)
        if draw < 0.9:
            left = {key: items[key] for key in items.keys() - present}
            return "delete by id", left, lambda: collection.delete(chosen)
        where = {"writer": self.number, "group": int(rng.integers(_GROUPS))}
        left = {key: item for key, item in items.items() if item[1]["group"] != where["group"]}
        return "delete by filter", left, lambda: collection.delete(where=where)


def run(folder, plan, seed=0):
    """Makes one kill for each (victim, aim) of `plan`. Raises `AssertionError` on any loss.

    Returns counts of what was killed, interrupted and acknowledged.
    """
    rng, seen = np.random.default_rng(seed), Counter()
    writers = [Writer(number, seed) for number in range(2)]
    server = Processes(folder)
    try:
        with server.client() as client:
            collection = client.create_collection("items", _DIM, "l2", reduced_dim=8, m=10)
            for writer in writers * 20:
                writer.step(collection, leave_dead_rows=False)
        (collection_folder,) = Path(folder, "collections").iterdir()
        for victim, aim in plan:
            task = _kill_during(server, collection_folder, writers, victim, aim, rng)
            seen["killed", victim] += 1
            if task and victim != "a worker":
                seen["task", task] += 1
            if victim in ("every process", "the supervisor"):
                server.close()
                server = Processes(folder)
            with server.client() as client:
                seen.update(_check(client.collection("items"), writers, rng))
            print(f"seed {seed}: killed {victim} while {task or 'writing'}", file=sys.stderr)
        with server.client() as client:
            client.collection("items").build_index(timeout=_TIMEOUT_SECONDS)
            _check(client.collection("items"), writers, rng)
        _until(
            lambda: (
                len([*collection_folder.glob("vectors-*"), *collection_folder.glob("generation-*")])
                == 2
            )
        )
    finally:
        server.close()
    return seen + Counter(acknowledged=sum(writer.acknowledged for writer in writers))


def _run_random(kills, seed):
    rng = np.random.default_rng(seed)
    victims = rng.choice(VICTIMS, kills, p=[0.3, 0.35, 0.3, 0.05]).tolist()
    choices = {"a worker": AIMS[:1], "the maintainer": AIMS[1:]}  # What each of them does.
    aims = [str(rng.choice(choices.get(victim, AIMS))) for victim in victims]
    with tempfile.TemporaryDirectory() as folder:
        return run(folder, zip(victims, aims, strict=True), seed)


def _kill_during(server, collection_folder, writers, victim, aim, rng):
    """Returns the task that maintenance was doing."""
    stopping, pids = threading.Event(), server.pids(victim)
    everyone = server.pids("every process")
    queries = rng.normal(size=(8, _DIM))
    # Half of the kills are aimed at the end of a task, where it publishes and removes files.
    progress, delay = rng.choice([0, 0.4, 0.9, 0.9]), rng.uniform(0, 0.06)

    def keep_building():
        while aim != "writing" and not stopping.wait(0.001):
            with suppress(Exception):  # It is only there to give maintenance work.
                collection.build_index(queries)

    def on_target():
        status = TaskStatus.read(collection_folder)
        assert status.crashes or not status.error, status.error  # Earlier kills show too.
        return aim == "writing" or (status.task == aim and status.progress >= progress)

    with ThreadPoolExecutor() as pool, server.client() as client:
        collection, dead_rows = client.collection("items"), aim != "building"
        pool.submit(keep_building)
        running = [
            pool.submit(writer.run, collection, stopping, leave_dead_rows=dead_rows)
            for writer in writers
        ]
        try:
            time.sleep(rng.uniform(0.02, 0.2))
            _until(on_target)
            assert server.pids("every process") == everyone, "a process died by itself"
            time.sleep(delay)
            task = TaskStatus.read(collection_folder).task
            for pid in pids:
                with suppress(ProcessLookupError):  # A child may already have followed its parent.
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.05)
        finally:
            stopping.set()
        for writing in running:
            writing.result()
    if victim in ("a worker", "the maintainer"):
        _until(lambda: server.pids(victim) != pids)
    return task


def _check(collection, writers, rng):
    """Returns what became of the requests that got no answer."""

    def answers():
        with suppress(UnavailableError):
            return collection.info()

    _until(answers)
    stored = {item.id: (item.vector.tobytes(), item.payload) for item in collection.scroll()}
    outcomes = [outcome for writer in writers if (outcome := writer.settle(stored))]
    assert collection.count() == len(stored)
    in_group = sum(payload["group"] == 0 for _, payload in stored.values())
    assert collection.count({"group": 0}) == in_group
    some = rng.choice(sorted(stored), 20).tolist()
    vectors = [np.frombuffer(stored[key][0], np.float32) for key in some]
    for key, hits in zip(some, collection.search_batch(vectors, 10), strict=True):
        assert hits.ids[0] == key
        assert len(stored.keys() & set(hits.ids)) == 10
    return outcomes


def _until(condition):
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the server never got there"
        time.sleep(0.01)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--servers", type=int, default=1, help="share the kills, side by side")
    options = parser.parse_args()
    shares = map(len, np.array_split(range(options.kills), options.servers))
    with ProcessPoolExecutor(options.servers) as pool:
        seen = sum(pool.map(_run_random, shares, itertools.count(options.seed)), Counter())
    print(f"{options.kills} kills, {seen['acknowledged']} acknowledged writes, none lost\n")
    rows = [(f"Killed {victim}", seen["killed", victim]) for victim in VICTIMS]
    rows += [(f"Maintenance cut off while {task}", seen["task", task]) for task in AIMS[1:]]
    rows += [
        (f"Unanswered {kind}: whole / absent", f"{seen[kind, 'whole']} / {seen[kind, 'absent']}")
        for kind in ("upsert", "patch", "delete by id", "delete by filter")
    ]
    print_markdown(["Event", "Times"], rows)


if __name__ == "__main__":
    main()
