"""Calls to Ray actors, each tied to the node that holds its folder, and watched by pings."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from nearfold.index.cancellation import checkpoint
from nearfold.index.errors import CancelledError, EngineError, UnavailableError
from nearfold.index.limits import reserve_memory
from nearfold.index.sharding.transport import T
from nearfold.server import logs
from nearfold.server.child import ENVIRONMENT
from nearfold.server.cluster.base import LARGE_REPLY_BYTES, Receiver, RemoteCall
from nearfold.server.cluster.environment import DATA_VARIABLE
from nearfold.server.config import Config
from nearfold.server.resources import raise_file_limit

NAMESPACE = "nearfold"

_THREADS = 16  # For short calls, and as many again for long ones.
_POLL_SECONDS = 0.05
_PING_SECONDS = 1.0  # How often an actor is pinged while a call waits for it.
_SILENCE_SECONDS = 5.0  # An actor that leaves a ping unanswered for this long counts as down.
_START_SECONDS = 60.0  # A long call waits this long for an actor's first answer.


class _Receiving:
    """The Ray actor, in which `make` makes the object that answers calls."""

    def __init__(self, make: Callable[[Path, Config], object], config: Config) -> None:
        logs.configure(config.log_level, as_json=config.log_json)
        raise_file_limit()
        self._receiver = Receiver(lambda: make(_data_folder(), config))

    def run(self, sent: RemoteCall[Any]) -> tuple[int, object]:
        return self._run(sent)

    @ray.method(concurrency_group="long")  # type: ignore[untyped-decorator]
    def run_long(self, sent: RemoteCall[Any]) -> tuple[int, object]:
        return self._run(sent)

    @ray.method(concurrency_group="ping")  # type: ignore[untyped-decorator]
    def ping(self) -> None:
        """Has its own thread, so that an actor that is only busy still answers."""

    def _run(self, sent: RemoteCall[Any]) -> tuple[int, object]:
        """A large reply waits in Ray's object store until its caller has memory for it."""
        context = ray.get_runtime_context()
        with self._receiver.answering(sent, lambda: not context.is_canceled()) as (size, reply):
            return size, ray.put(reply) if size > LARGE_REPLY_BYTES else reply


def _data_folder() -> Path:
    if not (data := os.environ.get(DATA_VARIABLE)):
        raise UnavailableError(f"its node was started without {DATA_VARIABLE}")
    return Path(data)


_ACTOR_CLASS: Any = ray.remote(
    num_cpus=0,
    max_restarts=-1,
    max_task_retries=0,  # A write that Ray repeated might land on top of a later one.
    max_concurrency=_THREADS,
    concurrency_groups={"long": _THREADS, "ping": 1},
    enable_task_events=False,
    runtime_env={"env_vars": ENVIRONMENT},
)(_Receiving)


class _Heartbeat:
    """Tells whether an actor answers, by one ping at a time that all waiting threads share."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.has_answered = False
        self._lock = threading.Lock()
        self._ping: Any = handle.ping.remote()
        self._sent = time.monotonic()

    def beat(self) -> None:
        """Sends a ping if one is due."""
        with self._lock:
            if self._ping is None and time.monotonic() - self._sent > _PING_SECONDS:
                self._ping, self._sent = self.handle.ping.remote(), time.monotonic()

    def silence(self, wait: float = 0) -> float:
        """For how many seconds a ping has been unanswered. Raises Ray's error if it failed."""
        if (ping := self._ping) is None:
            return 0
        if not ray.wait([ping], timeout=wait)[0]:
            return time.monotonic() - self._sent
        ray.get(ping)
        with self._lock:
            self.has_answered = True
            if self._ping is ping:
                self._ping = None
        return 0


class Actor:
    """A named Ray actor. It is created if Ray has none: at first, and after the head was lost."""

    def __init__(
        self,
        name: str,
        label: tuple[str, str],
        make: Callable[[Path, Config], object],
        config: Config,
    ) -> None:
        self._name, self._label, self._make, self._config = name, label, make, config
        self._heartbeat: _Heartbeat | None = None

    def connect(self) -> _Heartbeat:
        """The actor's heartbeat. The actor may still be starting."""
        # A ping that failed since the last call says nothing of the process that runs now.
        with suppress(UnavailableError), self._watching():
            if known := self._heartbeat:
                known.silence()
        if (heartbeat := self._heartbeat) is None:
            self._check_node()
            options = _ACTOR_CLASS.options(
                name=self._name,
                namespace=NAMESPACE,
                lifetime="detached",
                get_if_exists=True,
                label_selector=dict([self._label]),
            )
            with self._watching():
                heartbeat = self._heartbeat = _Heartbeat(options.remote(self._make, self._config))
        return heartbeat

    def submit(self, heartbeat: _Heartbeat, sent: RemoteCall[Any]) -> Any:
        """Sends nothing to an actor that is silent: Ray would queue the call, to run much later."""
        long = sent.policy.long
        with self._watching():
            while not heartbeat.has_answered and (silence := heartbeat.silence(_POLL_SECONDS)):
                checkpoint()
                self._check_node()
                if silence > (_START_SECONDS if long else _SILENCE_SECONDS):
                    raise UnavailableError("its process is starting, or does not answer")
            _check_silence(heartbeat)
            return (heartbeat.handle.run_long if long else heartbeat.handle.run).remote(sent)

    def result(self, submitted: Any, heartbeat: _Heartbeat, meanwhile: Callable[[], None]) -> Any:
        """Waits for a call for as long as its actor answers pings, and `meanwhile` returns."""
        with self._watching():
            try:
                size, reply = ray.get(submitted, timeout=_POLL_SECONDS)
            except GetTimeoutError:
                meanwhile()
                # Not `get` again: each that times out abandons the transfer of a large result.
                while not ray.wait([submitted], timeout=_POLL_SECONDS, fetch_local=False)[0]:
                    meanwhile()
                    _check_silence(heartbeat)
                size, reply = ray.get(submitted)
            reserve_memory(size)
            return ray.get(reply) if size > LARGE_REPLY_BYTES else reply

    def _check_node(self) -> None:
        key, value = self._label
        if value not in labels_of_live_nodes(key):
            raise UnavailableError(f"no live node has the label {key}={value}")

    @contextmanager
    def _watching(self) -> Iterator[None]:
        try:
            yield
        except RayTaskError:  # A bug in the method.
            raise
        except RayError as error:
            self._heartbeat = None
            raise UnavailableError(
                f"its process does not answer ({type(error).__name__})"
            ) from error


def _check_silence(heartbeat: _Heartbeat) -> None:
    if (silence := heartbeat.silence()) > _SILENCE_SECONDS:
        raise UnavailableError(f"its process has not answered for {silence:.0f} s")


def attempt(calls: Sequence[tuple[Actor, RemoteCall[T]]]) -> list[T | EngineError]:
    """Runs all the calls at once, and gives each one's result or failure."""
    timeout = max((sent.policy.timeout for _, sent in calls), default=0)
    deadline = time.monotonic() + timeout

    def tried(step: Callable[..., Any], earlier: Any, *more: Any) -> Any:
        try:
            return earlier if isinstance(earlier, UnavailableError) else step(earlier, *more)
        except UnavailableError as error:
            return error

    def meanwhile() -> None:
        checkpoint()
        if time.monotonic() > deadline:
            raise UnavailableError(f"it has not finished in {timeout:.0f} s")
        for heartbeat in heartbeats:  # All at once, so that silent actors are waited for once.
            tried(_Heartbeat.beat, heartbeat)

    heartbeats: list[Any] = [tried(Actor.connect, actor) for actor, _ in calls]
    submitted: list[Any] = []
    outcomes: list[Any] = []
    try:
        for (actor, sent), heartbeat in zip(calls, heartbeats, strict=True):
            submitted.append(tried(actor.submit, heartbeat, sent))
        for (actor, _), heartbeat, ref in zip(calls, heartbeats, submitted, strict=True):
            outcomes.append(tried(actor.result, ref, heartbeat, meanwhile))
    finally:
        ended = chain(outcomes, repeat(CancelledError()))
        for (_, sent), ref, outcome in zip(calls, submitted, ended, strict=False):
            given_up = isinstance(outcome, CancelledError | UnavailableError)
            if sent.policy.cancellable and given_up and not isinstance(ref, UnavailableError):
                ray.cancel(ref)
    return outcomes


def labels_of_live_nodes(key: str) -> set[str]:
    try:
        nodes = ray.nodes()
    except RayError as error:
        raise UnavailableError("Ray's head node does not answer") from error
    return {node["Labels"][key] for node in nodes if node["Alive"] and key in node["Labels"]}
