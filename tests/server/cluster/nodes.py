"""A real Ray cluster on loopback, whose nodes can be killed and started again."""

import os
import signal
from contextlib import ExitStack, suppress
from pathlib import Path

from nearfold.server.child import Child, runtime_folder
from nearfold.server.cluster.environment import LOCAL, address_file, ray_environment
from nearfold.server.config import Config
from tests.server.wire import eventually

HEAD, OTHER = "a", "b"
# A dead node refuses connections, so it is found sooner. A slow one has as long as ever to answer.
_PROMPT = {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "300"}


def family(pid):
    """A process and all its descendants."""
    children = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            children += map(int, listing.read_text().split())
    return [pid, *(member for child in children for member in family(child))]


def open_files(pid):
    found = []
    with suppress(OSError):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                found.append(str(descriptor.readlink()))
    return found


def kill(pids):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    eventually(lambda: not any(map(open_files, pids)))


class Nodes:
    def __init__(self, folder):
        self.folder = folder
        self.environment = ray_environment(LOCAL) | _PROMPT
        self._held = ExitStack()
        self._runtimes = {
            name: self._held.enter_context(runtime_folder()) for name in (HEAD, OTHER)
        }
        self._running = {}

    @property
    def address(self):
        return address_file(self._runtimes[HEAD]).read_text()

    def start(self, name, disk=None):
        config = Config(
            data=str(self.folder / (disk or name)),
            address="",
            runtime=self._runtimes[name],
            ray=LOCAL if name == HEAD else self.address,
            ray_node=name,
            environment=tuple(self.environment.items()),
        )
        self._running[name] = Child("nearfold.server.cluster.local_node", config)
        assert self._running[name].wait_until_ready() == ""

    def kill(self, name):
        """As a power cut would: every process of the node, with no warning."""
        node = self._running.pop(name)
        kill(family(node.process.pid))
        node.reap(0)

    def mend(self):
        for name in (HEAD, OTHER):
            if name not in self._running:
                self.start(name)

    def actor_of(self, name, folder):
        """The process that has claimed a folder of the node."""
        lock = str(self.folder / name / folder / "nearfold.lock")
        members = family(self._running[name].process.pid)
        return next(pid for pid in members if lock in open_files(pid))

    def close(self):
        for name in list(self._running):
            self.kill(name)
        self._held.close()
