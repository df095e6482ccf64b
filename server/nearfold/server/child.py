"""A child process of the supervisor: the parent's handle on it, and its entry point.

The supervisor writes one line of `Config` to the child's input and keeps the pipe open, so the
child learns of its parent's death, however sudden, when the pipe closes. The child writes one line
when it is ready, which is empty, and one with the reason if it fails.
"""

import fcntl
import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from nearfold.index.errors import EngineError
from nearfold.server import logs
from nearfold.server.config import Config
from nearfold.server.resources import raise_file_limit

MAINTAINER = "nearfold.server.background.maintainer"

DRAIN_SECONDS = 10.0
"""How long calls in progress have to finish when a child is told to stop."""

# Cores are used through processes. A pool of threads inside each call would only fight for them.
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
# glibc gives threads heaps of their own, and each stays as large as the largest call it has seen.
_FEW_HEAPS = {"MALLOC_ARENA_MAX": "2"}
ENVIRONMENT = _FEW_HEAPS | _ONE_THREAD

_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30.0
# A socket's path has at most 103 bytes on macOS, and the runtime folder and a socket's name take
# up to 37. gRPC also reads the path as part of a URI.
_SOCKET_FOLDER = re.compile(r"[\w/.+-]{1,66}", re.ASCII)
_LONGEST_REPORT = 2000  # It must fit in the pipe, which the parent may read only after the exit.

_log = logging.getLogger(__name__)


class Child:
    """The parent's handle on a process that runs `module`, and on those that later replace it."""

    process: subprocess.Popen[bytes]

    def __init__(self, module: str, config: Config) -> None:
        self.module, self.config = module, config
        self._pause = 0.0
        self._restart_at: float | None = None
        self._start()

    def wait_until_ready(self) -> str:
        """Returns why the child could not start, or an empty string."""
        assert self.process.stdout
        line: bytes = self.process.stdout.readline()
        self._was_ready = line == b"\n"
        return line.decode().strip() if line else f"{self.module} exited with {self.process.wait()}"

    def keep_running(self) -> None:
        """Replaces the process if it has exited. Call it often: it never blocks.

        One that had been ready is replaced at once. Each failure to start doubles the pause.
        """
        if self._restart_at is None and self.process.poll() is not None:
            self._plan_restart(self._how_it_ended())
        if self._restart_at is not None and time.monotonic() >= self._restart_at:
            try:
                self._start()
                self._restart_at = None
            except OSError as error:
                self._plan_restart(f"cannot be run: {error}")

    def reap(self, seconds: float) -> None:
        """Gives the child this long to exit, and then kills it."""
        with self.process:
            try:
                self.process.wait(seconds)
            except subprocess.TimeoutExpired:
                self.process.kill()

    def _start(self) -> None:
        self._was_ready = False
        config = self.config
        # Not multiprocessing, whose spawn would run the user's script again.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", self.module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**_FEW_HEAPS, **os.environ, **_ONE_THREAD, **dict(config.environment)},
            process_group=0,  # Ctrl-C goes to the supervisor alone, which stops children in order.
            bufsize=0,
        )
        assert self.process.stdin
        with suppress(BrokenPipeError):
            self.process.stdin.write(config.to_json() + b"\n")

    def _how_it_ended(self) -> str:
        assert self.process.stdout
        os.set_blocking(self.process.stdout.fileno(), False)  # Its children may hold the pipe open.
        unread: bytes = self.process.stdout.read() or b""
        self.reap(0)
        self._was_ready |= unread.startswith(b"\n")
        ended = f"exited with {self.process.returncode}"
        ended += "" if self._was_ready else " before it was ready"
        return f"{ended}: {unread.decode().strip()}" if unread.strip() else ended

    def _plan_restart(self, cause: str) -> None:
        longer = min(max(_FIRST_PAUSE_SECONDS, 2 * self._pause), _LONGEST_PAUSE_SECONDS)
        self._pause = 0.0 if self._was_ready else longer
        self._restart_at = time.monotonic() + self._pause
        _log.error("%s %s; starting another in %g s", self.module, cause, self._pause)


@contextmanager
def runtime_folder() -> Iterator[str]:
    """A temporary folder. The data folder may be full, or too deep for a socket's path."""
    parent = tempfile.gettempdir()
    if not _SOCKET_FOLDER.fullmatch(parent):
        parent = "/tmp"
    with tempfile.TemporaryDirectory(prefix="nearfold-", dir=parent) as folder:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)  # Keeps systemd from clearing it out as old.
            yield folder
        finally:
            os.close(descriptor)


def run_as_child(main: Callable[[Config], None]) -> None:
    """The child's entry point. `main` calls `report_ready`; what it raises goes to the parent."""
    config = Config.from_json(sys.stdin.buffer.readline())
    logs.configure(config.log_level, as_json=config.log_json)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # It logs to the terminal from the background.
    sys.stdout = sys.stderr  # Ray prints, and the real one is for `report_ready`.
    raise_file_limit()
    threading.Thread(target=_exit_with_parent, args=(config,), daemon=True).start()
    try:
        main(config)
    except Exception as error:
        if not isinstance(error, EngineError | OSError):
            _log.exception("the process failed")
        _report(str(error) or type(error).__name__)
        os._exit(1)  # Its other threads must not keep it half alive.


def report_ready() -> None:
    _report("")


def _report(line: str) -> None:
    print(" ".join(line.splitlines())[:_LONGEST_REPORT], file=sys.__stdout__, flush=True)


def _exit_with_parent(config: Config) -> None:
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(config.runtime, ignore_errors=True)
    os._exit(1)
